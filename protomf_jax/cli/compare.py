"""`protomf compare`"""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from consistency_jax.common.cli.options import Json, Overwrite, parse_names
from consistency_jax.common.cli.terminal import (
    progress_bar,
    records,
    show,
    show_json,
    show_view,
    write_results,
)
from consistency_jax.common.errors import InputError, unknown_name
from consistency_jax.common.files import check_free

from ..names import is_export
from .runs import on_one_split, runs_in

if TYPE_CHECKING:
    from ..evaluation.protocol import Evaluation

_FORMATS = ("table", "markdown", "latex", "csv")
FILES = ("compare.html", "compare.csv", "compare.tex")


def compare(
    runs: Annotated[
        list[Path], typer.Argument(help="Runs, exports, or folders of them; the baseline first.")
    ],
    part: Annotated[str, typer.Option(metavar="NAME", help="test or validation.")] = "test",
    figures: Annotated[
        str | None,
        typer.Option(
            metavar="A,B", help="Such as ndcg@20, map@5 or coverage. Fewer give narrower intervals."
        ),
    ] = None,
    level: Annotated[float, typer.Option(help="The chance that all intervals hold.")] = 0.95,
    style: Annotated[
        str, typer.Option("--format", metavar="NAME", help="table, markdown, latex or csv.")
    ] = "table",
    label: Annotated[str, typer.Option(metavar="NAME", help="For LaTeX.")] = "tab:comparison",
    seed: Annotated[
        int | None,
        typer.Option(min=0, help="Seed of the 99 negatives. [default: the first run's]"),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Folder for a page, a CSV and LaTeX.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Compare models in accuracy and fairness. Runs of equal settings are one model's seeds."""
    if (style := style.lower()) not in _FORMATS:
        raise unknown_name("format", style, _FORMATS)
    if out is not None:
        check_free(out, FILES, overwrite=overwrite)

    from consistency_jax.common.page import render

    from ..evaluation.comparison import Comparison, check_level
    from ..evaluation.metric_names import metrics_for
    from ..report.comparisons import comparison_text
    from ..report.views import view

    check_level(level)
    metrics = metrics_for(names := parse_names(figures))
    arms = _evaluated([runs_in(path) for path in runs], runs, part, seed, metrics)
    comparison = Comparison.from_arms(arms, names, level)
    if out is not None:
        page = render("Comparison of models", view(comparison))
        texts = (comparison_text(comparison, kind, label) for kind in ("csv", "latex"))
        write_results(out, dict(zip(FILES, (page, *texts), strict=True)), overwrite)
    if as_json:
        seeds = {name: sorted(arm) for name, arm in arms.items()}
        tables = {"rows": records(comparison.differences), "models": records(comparison.summary)}
        show_json({"part": part, "level": level, "seeds": seeds, **tables})
    elif style == "table":
        show_view(view(comparison), all_rows=True)
    else:
        for line in comparison_text(comparison, style, label).splitlines():
            show(line)


def _evaluated(
    folders: list[list[Path]],
    arguments: list[Path],
    part: str,
    seed: int | None,
    metrics: list[str],
) -> dict[str, dict[int, "Evaluation"]]:
    """Evaluations by model and seed. Only the first run stays in memory."""
    jobs = [(a, path) for a, paths in zip(arguments, folders, strict=True) for path in paths]
    arms: dict[tuple, dict[int, Evaluation]] = {}
    firsts: dict[tuple, tuple[Path, Path]] = {}
    # Two single runs of one setting can only mean a comparison with each other.
    is_pair = len(arguments) == 2 == len(jobs)
    with progress_bar("runs evaluated") as progress:
        for number, run in enumerate(on_one_split(folders)):
            argument, path = jobs[number]
            if not number:
                groups, split_seed = run.groups, run.split_seed if seed is None else seed
            # Nothing tells whether two exports are seeds of one model, unless they share a folder.
            is_alone = is_pair or (argument == path and is_export(path))
            model = (number if is_alone else argument if argument != path else None), run.recipe
            _, first = firsts.setdefault(model, (argument, path))
            if run.seed in arms.setdefault(model, {}):
                raise InputError(f"{path} repeats seed {run.seed} of {first}'s model.")
            run = dataclasses.replace(run, groups=groups, split_seed=split_seed)
            arms[model][run.seed] = run.evaluate(part, metrics=metrics)
            progress(number + 1, len(jobs))
    if len(arms) < 2:
        raise InputError(
            "These runs are all seeds of one model. Add another model's runs, or give two "
            "folders of runs."
        )
    owners = [argument for argument, _ in firsts.values()]
    named: dict[str, dict[int, Evaluation]] = {}
    for (argument, path), arm in zip(firsts.values(), arms.values(), strict=True):
        name = str(argument if owners.count(argument) == 1 else path)
        named[f"{name} again" if name in named else name] = arm
    return named
