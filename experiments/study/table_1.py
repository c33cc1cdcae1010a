"""Table 1 on the test part, and the differences on which the paper's claims rest."""

import pandas as pd

from protomf_jax import Evaluation, compare, leave_one_out

from ..intervals import summarize
from ..records import RESULTS
from ..references import evaluations
from ..tune_references import tuned
from . import plan
from .bench import Bench
from .plan import ACCURACY, BASELINE, BOTH, EXTENSIONS, FILTER, GAP, SPREAD, ZERO_SUM

# A claim's (model, baseline) pairs, and its figures.
_COMPARED = {
    "gap": ([(FILTER, BASELINE), (SPREAD, BASELINE)], [GAP]),
    "together": ([(BOTH, other) for other in (BASELINE, FILTER, SPREAD)], [GAP]),
    "tail": ([(BOTH, BASELINE)], ["long_tail_mean_rank", "long_tail_exposure"]),
    "accuracy": ([(model, BASELINE) for model in EXTENSIONS], [ACCURACY]),
    "zero-sum": ([(model, ZERO_SUM) for model in EXTENSIONS], [GAP, ACCURACY]),
}


def run(bench: Bench) -> None:
    split, groups = leave_one_out(bench.dataset.interactions), bench.dataset.groups
    tuning = (RESULTS, "ml-1m" if bench.quick else bench.name)
    arms: dict[str, dict[int, Evaluation]] = {}
    baselines = {name: plan.OTHER_MODELS | {"model": name} for name in ("MF", "ACF")}
    for name, settings in (baselines | bench.chosen()).items():
        arms[name] = {run.seed: run.evaluate() for run in bench.runs(settings, plan.FINAL_SEEDS)}
    for name in ("Popularity", "EASE", "ALS"):
        settings = tuned(*tuning, name.lower(), ACCURACY)
        settings |= {"factors": 8} if bench.quick and name == "ALS" else {}
        found = evaluations(name.lower(), settings, split, groups, plan.GRID_SEEDS, ["test"])
        arms[name] = found["test"]

    table = pd.concat({name: summarize(arm) for name, arm in arms.items()}, names=["model"])
    bench.write("table-1", table.reset_index())
    pools = arms[BASELINE][0].pooled.values()
    bench.write("demand", pd.DataFrame(map(vars, pools))[["group", "items", "demand", "catalogue"]])
    bench.write("differences", _differences(arms))


def _differences(arms: dict[str, dict[int, Evaluation]]) -> pd.DataFrame:
    """The intervals of one claim hold together at 95%."""
    tables = [
        compare(
            {baseline: arms[baseline], model: arms[model]},
            figures=figures,
            level=1 - 0.05 / len(pairs),
        ).assign(claim=claim)
        for claim, (pairs, figures) in _COMPARED.items()
        for model, baseline in pairs
    ]
    return pd.concat(tables)
