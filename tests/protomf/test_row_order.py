"""A row's place as its time."""

import numpy as np
import pytest
from scipy import sparse

from consistency_jax.common.errors import InputError
from protomf_jax.data.readers.loader import load_dataset

HISTORIES = {"1": [9, 3, 7, 5], "2": [5, 7, 9, 3, 4]}
ROWS = [(user, item) for user, items in HISTORIES.items() for item in items]


def held_out(dataset):
    split = dataset.split()
    return [[int(split.item_ids[i]) for i in p.indices] for p in (split.validation, split.test)]


@pytest.mark.parametrize(
    "text",
    [
        "1 9 3 7 5\n2 5 7 9 3 4\n",
        "".join(f"{u} {i}\n" for u, i in ROWS),
        'user,items\n1,"[9, 3, 7, 5]"\n2,"[5, 7, 9, 3, 4]"\n',
        "user,item,timestamp\n" + "".join(f"{u},{i},{-n}\n" for n, (u, i) in enumerate(ROWS)),
    ],
)
def test_the_last_in_the_file_is_held_out(tmp_path, text):
    (tmp_path / "log.txt").write_text(text)
    assert held_out(load_dataset(tmp_path / "log.txt", time_column="order")) == [[7, 3], [5, 4]]


def test_a_column_named_order_comes_first():
    users, items = zip(*ROWS, strict=True)
    log = {"user": users, "item": items, "Order": -np.arange(len(ROWS))}
    assert held_out(load_dataset(log, time_column="order")) == [[3, 7], [9, 5]]


def test_a_pooled_test_file_follows_the_training_file(tmp_path):
    (tmp_path / "train.csv").write_text("user,item\n1,9\n1,3\n1,7\n2,5\n2,7\n2,9\n2,3\n")
    (tmp_path / "test.csv").write_text("user,item\n1,5\n2,4\n")
    dataset = load_dataset(tmp_path, time_column="order", split="leave-one-out")
    assert held_out(dataset) == [[7, 3], [5, 4]]


def test_a_matrix_has_no_order():
    with pytest.raises(InputError, match="no order"):
        load_dataset(sparse.eye_array(3), time_column="order")
