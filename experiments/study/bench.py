"""One data set's runs, kept on disk so that every step resumes, and its results files."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
import typer

from protomf_jax import Dataset, Grid, Run, load_run, run_sweep

from .. import datasets
from ..records import RESULTS, Records, write_table
from . import plan

QUICK_SIZES = {"dim": 8, "user_prototypes": 4, "item_prototypes": 4, "anchors": 4, "epochs": 2}


@dataclasses.dataclass(frozen=True)
class Bench:
    name: str
    root: Path
    """Holds the data sets."""
    work: Path
    """Holds the trained models."""
    out: Path
    quick: bool = False
    most_epochs: int | None = None
    """Of the published recipe."""

    @functools.cached_property
    def dataset(self) -> Dataset:
        return datasets.load("ml-1m-file-order" if self.name == "ml-1m" else self.name, self.root)

    def sweep(self, cases: Sequence[plan.Settings], seeds: Sequence[int]) -> pd.DataFrame:
        """Validation figures, one row per run. Only runs that are missing are trained."""
        if self.quick:
            cases, seeds = [case | QUICK_SIZES for case in cases], seeds[:2]
        grid = Grid.from_cases(*cases, seeds=seeds)
        return run_sweep(
            self.dataset, grid, self.work / self.name, extend=True, progress=_log
        ).table

    def runs(self, settings: plan.Settings, seeds: Sequence[int]) -> Iterator[Run]:
        for row in self.sweep([settings], seeds).itertuples():
            yield load_run(self.work / self.name / "runs" / row.setting / f"seed-{row.seed}")

    def chosen(self) -> dict[str, plan.Settings]:
        """The settings of ProtoMF and its variants, from this Table 2 or else the committed."""
        path = self.out / self.name / "table-2.csv"
        if not path.exists() and not self.quick:
            path = RESULTS / "study" / self.name / path.name
        if not path.exists():
            typer.echo(f"There is no {path}. Run the step table-2 first.", err=True)
            raise typer.Exit(2)
        return {n: plan.PROTOMF | knobs for n, knobs in plan.choose(pd.read_csv(path)).items()}

    def write(self, file: str, table: pd.DataFrame) -> None:
        write_table(self.out / self.name / f"{file}.csv", table)

    @contextlib.contextmanager
    def timed(self, step: str) -> Iterator[None]:
        """A step's time adds up over its starts, so that resuming hides none."""
        start = time.perf_counter()
        try:
            yield
        finally:
            log = Records(self.work / f"{self.name}-times.csv")
            log.add({"step": step, "seconds": time.perf_counter() - start})
            self.write("times", log.frame().groupby("step", sort=False).sum().round().reset_index())


def _log(done: int, runs: int, remark: str) -> None:
    typer.echo(f"{done} of {runs} runs {remark}", err=True)
