"""`protomf train`"""

import dataclasses
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from consistency_jax.cli.options import Json, Overwrite, Seed, parse_names, parse_optional_count
from consistency_jax.cli.terminal import progress_bar, say
from consistency_jax.errors import InputError
from consistency_jax.io.files import check_free

from ..io import MANIFEST
from .report import report

if TYPE_CHECKING:
    from ..data.dataset import Dataset

_SYNTHETIC = "synthetic"


def _text(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description)


def train(
    data: Annotated[
        Path, typer.Argument(help="A MovieLens folder, a delimited file, or the word synthetic.")
    ],
    out: Annotated[Path, typer.Option(help="Folder for the run.")],
    model: Annotated[str | None, _text("NAME", "[default: protomf]")] = None,
    config: Annotated[Path | None, typer.Option(help="TOML settings; flags override them.")] = None,
    epochs: Annotated[str | None, _text("N", "The most epochs.")] = None,
    k_user: Annotated[float | None, _text("K", "Prototypes kept per user; -1 keeps all.")] = None,
    k_item: Annotated[float | None, _text("K", "Prototypes kept per item; -1 keeps all.")] = None,
    spread_user: Annotated[float | None, _text("L", "Distribute the user prototypes.")] = None,
    spread_item: Annotated[float | None, _text("L", "Distribute the item prototypes.")] = None,
    item_file: Annotated[Path | None, typer.Option(help="A delimited file of items.")] = None,
    group_by: Annotated[str | None, _text("COLUMN", "The item file's column of groups.")] = None,
    under: Annotated[str | None, _text("A,B", "Under-represented groups.")] = None,
    over: Annotated[str | None, _text("C,D", "Over-represented groups.")] = None,
    min_user: Annotated[str | None, _text("N", "[default: 1; MovieLens: 5]")] = None,
    min_item: Annotated[str | None, _text("N", "[default: 1; MovieLens: 5]")] = None,
    min_rating: Annotated[float | None, _text("R", "[default: none; MovieLens: 4]")] = None,
    user_column: Annotated[str | None, _text("COLUMN", "If its name is unusual.")] = None,
    item_column: Annotated[str | None, _text("COLUMN", "Likewise.")] = None,
    time_column: Annotated[str | None, _text("COLUMN", "Likewise; none ignores times.")] = None,
    rating_column: Annotated[str | None, _text("COLUMN", "Likewise.")] = None,
    item_file_id: Annotated[str | None, _text("COLUMN", "The item file's column of ids.")] = None,
    seed: Seed = 0,
    split_seed: Annotated[
        int, typer.Option(min=0, help="Seed of the 99 negatives, and of a split without times.")
    ] = 0,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train on DATA, save the run, and print its accuracy and group figures."""
    start = time.perf_counter()
    check_free(out, [MANIFEST], overwrite=overwrite)
    overrides = _given(
        model=model,
        epochs=parse_optional_count(epochs, "--epochs"),
        k_user=k_user,
        k_item=k_item,
        spread_user=spread_user,
        spread_item=spread_item,
    )
    reading = _given(
        min_user=parse_optional_count(min_user, "--min-user"),
        min_item=parse_optional_count(min_item, "--min-item"),
        min_rating=min_rating,
        item_file=item_file,
        group_by=group_by,
        user_column=user_column,
        item_column=item_column,
        time_column=time_column,
        rating_column=rating_column,
        item_file_id=item_file_id,
    )

    from .. import run as runs
    from ..io.settings import load_config
    from ..io.storage import save_run

    settings = load_config(config, **overrides)
    dataset = _compared(_read(data, reading), parse_names(under), parse_names(over))
    with progress_bar("epochs") as progress:
        run = runs.train(dataset, settings, seed=seed, split_seed=split_seed, progress=progress)
    save_run(run, out, overwrite=overwrite)
    say(f"Saved the run to {out}")
    report(run, start, as_json=as_json)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _read(data: Path, options: dict[str, Any]) -> "Dataset":
    from ..data.readers import load_dataset
    from ..data.synthetic import synthetic_dataset

    if str(data) != _SYNTHETIC or data.exists():
        return load_dataset(data, **options)
    if options:
        flag = next(iter(options)).replace("_", "-")
        raise InputError(f"--{flag} applies to files, not to the synthetic catalogue.")
    return synthetic_dataset()


def _compared(dataset: "Dataset", under: list[str], over: list[str]) -> "Dataset":
    if not under and not over:
        return dataset
    if dataset.groups is None:
        raise InputError("--under and --over need groups: give --item-file and --group-by.")
    return dataclasses.replace(dataset, groups=dataset.groups.compared(under=under, over=over))
