"""`protomf train`"""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from consistency_jax.common.cli.options import (
    AllRows,
    Json,
    Overwrite,
    Seed,
    parse_names,
)
from consistency_jax.common.cli.sources import (
    CountRepeats,
    WeightColumn,
    text_option,
    with_log_flags,
)
from consistency_jax.common.cli.terminal import say
from consistency_jax.common.errors import InputError

from ..names import READING
from . import datasets as flags
from .datasets import chosen, read_dataset
from .report import parse_cutoffs, report
from .run_folder import check_folder, train_into


@with_log_flags
def train(
    data: Annotated[
        Path, typer.Argument(help="A log, a data set's folder, tfds:NAME, or the word synthetic.")
    ],
    out: Annotated[Path, typer.Option(help="Folder for the run.")],
    *,
    model: Annotated[
        str | None,
        text_option(
            "NAME",
            "protomf (the default), u-protomf, i-protomf, mf or acf; "
            "or a baseline: popularity, trending, knn, ease or als.",
        ),
    ] = None,
    users: Annotated[
        str | None,
        text_option("NAME", "A user is their history, or a row of a table. [default: auto]"),
    ] = None,
    prototypes: Annotated[
        str | None, text_option("NAME", "sparse, or the papers' dense ones. [default: auto]")
    ] = None,
    preset: Annotated[
        str | None,
        text_option("NAME", "plain, published-ml-1m, published-lastfm or tuned (the default)."),
    ] = None,
    config: Annotated[Path | None, typer.Option(help="TOML settings; flags override them.")] = None,
    epochs: Annotated[str | None, text_option("N", "The most epochs.")] = None,
    k_user: Annotated[
        float | None, text_option("K", "Prototypes kept per user; -1 keeps all.")
    ] = None,
    k_item: Annotated[
        float | None, text_option("K", "Prototypes kept per item; -1 keeps all.")
    ] = None,
    spread_user: Annotated[
        float | None, text_option("L", "Distribute the user prototypes.")
    ] = None,
    spread_item: Annotated[
        float | None, text_option("L", "Distribute the item prototypes.")
    ] = None,
    zero_sum: Annotated[float | None, text_option("W", "Weight of the ZeroSum term.")] = None,
    inclusion: Annotated[
        float | None, text_option("S", "0 is off; 1 aims each group's top-10 share at its target.")
    ] = None,
    inclusion_target: flags.InclusionTarget = None,
    inclusion_by: flags.InclusionBy = None,
    inclusion_floors: flags.InclusionFloors = None,
    inclusion_ungrouped: flags.InclusionUngrouped = None,
    consistency: Annotated[
        float | None, text_option("W", "Weight of the term on the items' consistency; try 0.2.")
    ] = None,
    dim: Annotated[str | None, text_option("N", "The width of the embeddings.")] = None,
    catalogue: Annotated[
        str | None, text_option("NAME", "What a step scores: whole or sampled. [default: by size]")
    ] = None,
    item_file: flags.ItemFile = None,
    item_features: flags.ItemFeatures = None,
    group_by: flags.GroupBy = None,
    under: flags.Under = None,
    over: flags.Over = None,
    item_file_id: flags.ItemFileId = None,
    artist_file: flags.ArtistFile = None,
    artist_column: flags.ArtistColumn = None,
    user_file: flags.UserFile = None,
    user_group_by: flags.UserGroupBy = None,
    user_file_id: flags.UserFileId = None,
    group_separator: flags.GroupSeparator = None,
    min_user: Annotated[str | None, text_option("N", "[default: 1; MovieLens: 5]")] = None,
    min_item: Annotated[str | None, text_option("N", "[default: 1; MovieLens: 5]")] = None,
    min_rating: Annotated[float | None, text_option("R", "[default: none; MovieLens: 4]")] = None,
    split: Annotated[
        str | None,
        text_option(
            "RULE", "leave-one-out (the default), random:0.2, time:DATE or time:DATE,DATE."
        ),
    ] = None,
    test_file: Annotated[Path | None, typer.Option(help="Your own test part.")] = None,
    validation_file: Annotated[Path | None, typer.Option(help="And validation part.")] = None,
    cutoffs: flags.Cutoffs = None,
    reading: dict[str, Any],
    weight_column: WeightColumn = None,
    count_repeats: CountRepeats = False,
    seed: Seed = 0,
    split_seed: Annotated[
        int, typer.Option(min=0, help="Seed of the 99 negatives, and of equal or missing times.")
    ] = 0,
    refit: Annotated[
        bool, typer.Option("--refit", help="Then train anew on all the data, for serving.")
    ] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the last checkpoint.")
    ] = False,
    checkpoint_every: Annotated[float, text_option("SECONDS", "0 saves after every epoch.")] = 10,
    overwrite: Overwrite = False,
    all_rows: AllRows = False,
    as_json: Json = False,
) -> None:
    """Train on DATA, save the run, and print its accuracy and group figures."""
    asked, start = dict(locals()), time.perf_counter()
    check_folder(out, resume=resume, overwrite=overwrite)
    reading |= chosen(asked, READING)

    from ..io.settings import SETTINGS, load_config

    overrides = chosen(asked, SETTINGS)
    settings, lengths = load_config(config, **overrides), parse_cutoffs(cutoffs)
    aims = [name for name in overrides if name.startswith("inclusion_")]
    if aims and not settings.inclusion and inclusion is None:
        raise InputError(f"`{aims[0]}` needs --inclusion, such as 1.")
    say(f"Reading {data}")
    dataset = read_dataset(data, reading, parse_names(under), parse_names(over))
    run = train_into(
        out,
        dataset,
        settings,
        seed=seed,
        split_seed=split_seed,
        refit=refit,
        every=checkpoint_every,
        resume=resume,
        overwrite=overwrite,
    )
    del dataset  # A large log is worth freeing.
    report(run, start, lengths, as_json=as_json, all_rows=all_rows)
