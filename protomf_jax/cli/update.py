"""`protomf update`"""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from consistency_jax.common.cli.options import AllRows, Json, Overwrite, Seed
from consistency_jax.common.cli.sources import (
    CountRepeats,
    WeightColumn,
    text_option,
    with_log_flags,
)
from consistency_jax.common.cli.terminal import progress_bar, say
from consistency_jax.common.files import check_free

from ..names import MANIFEST, READING
from . import datasets as flags
from .datasets import chosen
from .report import parse_cutoffs, report


@with_log_flags
def update(
    run: Annotated[Path, typer.Argument(help="A saved run. It stays as it is.")],
    out: Annotated[Path, typer.Option(help="Folder for the new run.")],
    new_log: Annotated[
        Path | None, typer.Argument(help="Later events. Leave it out to add items alone.")
    ] = None,
    *,
    item_file: flags.ItemFile = None,
    item_features: flags.ItemFeatures = None,
    group_by: flags.GroupBy = None,
    item_file_id: flags.ItemFileId = None,
    artist_file: flags.ArtistFile = None,
    artist_column: flags.ArtistColumn = None,
    user_file: flags.UserFile = None,
    user_group_by: flags.UserGroupBy = None,
    user_file_id: flags.UserFileId = None,
    test_file: Annotated[Path | None, typer.Option(help="A new test part.")] = None,
    refit: Annotated[bool, typer.Option("--refit", help="Hold nothing out, for serving.")] = False,
    distinct_ids: Annotated[
        bool, typer.Option("--distinct-ids", help="Take ids such as 7.0 and 7 as different.")
    ] = False,
    forget_users: Annotated[
        Path | None, typer.Option(help="Users to remove, one id a line.")
    ] = None,
    min_rating: Annotated[float | None, text_option("R", "[default: the run's]")] = None,
    reading: dict[str, Any],
    weight_column: WeightColumn = None,
    count_repeats: CountRepeats = False,
    cutoffs: flags.Cutoffs = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    all_rows: AllRows = False,
    as_json: Json = False,
) -> None:
    """Bring a later log's pairs, users and items into a run, without training anew."""
    asked, start, lengths = dict(locals()), time.perf_counter(), parse_cutoffs(cutoffs)
    check_free(out, [MANIFEST], overwrite=overwrite)

    from ..io.later_files import update_run
    from ..io.storage import load_run, save_run

    earlier = load_run(run)
    with progress_bar("epochs") as progress:
        options = chosen(asked, (*READING, "refit", "distinct_ids", "forget_users", "seed"))
        new = update_run(earlier, new_log, progress=progress, **options | reading)
    added = {
        "users": len(new.split.user_ids) - len(earlier.split.user_ids),
        "items": len(new.split.item_ids) - len(earlier.split.item_ids),
        "training_pairs": int(new.split.train.nnz - earlier.split.train.nnz),
    }
    counts = ", ".join(f"{count:+,} {name.replace('_', ' ')}" for name, count in added.items())
    say(f"Updated in {time.perf_counter() - start:.1f} s: {counts}")
    save_run(new, out, overwrite=overwrite)
    say(f"Saved the run to {out}")
    report(new, start, lengths, as_json=as_json, all_rows=all_rows, added=added)
