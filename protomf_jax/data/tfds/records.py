"""The examples of a prepared data set, as one data frame per split."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import tensorflow_datasets as tfds

from consistency_jax.common.errors import InputError
from consistency_jax.common.tabular.limits import check_rows

# A TFRecord is a length and its checksum, then the bytes and theirs.
_LENGTH, _CHECKSUM_BYTES = struct.Struct("<Q4x"), 4


def read_split(builder: Any, split: str) -> pd.DataFrame:
    name, count = f"{builder.info.full_name}, {split}", builder.info.splits[split].num_examples
    check_rows(name, count)
    if builder.info.file_format in (None, tfds.core.FileFormat.TFRECORD):
        paths = builder.info.splits[split].filepaths
        records = (record for path in paths for record in _tfrecords(path))
        examples = map(builder.info.features.deserialize_example_np, records)
    else:
        examples = iter(builder.as_data_source(split))
    shown = tfds.core.utils.tqdm(examples, desc=name, total=count, delay=2, mininterval=2)
    frame = pd.json_normalize([_plain(example) for example in shown])
    frame.attrs["name"] = name.replace("/", " ")
    return frame


def _tfrecords(path: Any) -> Iterator[bytes]:
    with path.open("rb") as file:
        while head := file.read(_LENGTH.size):
            length = _LENGTH.unpack(head)[0] if len(head) == _LENGTH.size else 0
            record = file.read(min(length, 2**31))
            if len(file.read(_CHECKSUM_BYTES)) < _CHECKSUM_BYTES:
                raise InputError(f"{path} is cut: it ends inside a record.")
            yield record


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(inner) for name, inner in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        is_text, value = value.dtype.kind in "OS", value.tolist()
        if is_text and isinstance(value, list):
            return list(map(_plain, value))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
