"""`protomf train`"""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from consistency_jax.cli.options import Json, Overwrite, Seed, parse_names, parse_optional_count
from consistency_jax.cli.terminal import progress_bar, say
from consistency_jax.io.files import check_free

from ..io import MANIFEST
from .datasets import read_dataset
from .report import report


def _text(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description)


def train(
    data: Annotated[
        Path, typer.Argument(help="A MovieLens folder, a delimited file, or the word synthetic.")
    ],
    out: Annotated[Path, typer.Option(help="Folder for the run.")],
    model: Annotated[
        str | None, _text("NAME", "mf, acf, u-protomf, i-protomf or protomf (the default).")
    ] = None,
    preset: Annotated[
        str | None,
        _text("NAME", "plain, published-ml-1m, published-lastfm or tuned (the default)."),
    ] = None,
    config: Annotated[Path | None, typer.Option(help="TOML settings; flags override them.")] = None,
    epochs: Annotated[str | None, _text("N", "The most epochs.")] = None,
    k_user: Annotated[float | None, _text("K", "Prototypes kept per user; -1 keeps all.")] = None,
    k_item: Annotated[float | None, _text("K", "Prototypes kept per item; -1 keeps all.")] = None,
    spread_user: Annotated[float | None, _text("L", "Distribute the user prototypes.")] = None,
    spread_item: Annotated[float | None, _text("L", "Distribute the item prototypes.")] = None,
    zero_sum: Annotated[float | None, _text("W", "Weight of the ZeroSum term.")] = None,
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
        preset=preset,
        zero_sum=zero_sum,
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
    dataset = read_dataset(data, reading, parse_names(under), parse_names(over))
    with progress_bar("epochs") as progress:
        run = runs.train(dataset, settings, seed=seed, split_seed=split_seed, progress=progress)
    save_run(run, out, overwrite=overwrite)
    say(f"Saved the run to {out}")
    report(run, start, as_json=as_json)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
