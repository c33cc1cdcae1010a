"""Table 1 on the test part, and the differences on which the paper's claims rest."""

import pandas as pd

from protomf_jax import Evaluation, TrainConfig, compare, summarize, train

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
    arms: dict[str, dict[int, Evaluation]] = {}
    baselines = {name: plan.OTHER_MODELS | {"model": name} for name in ("MF", "ACF")}
    for name, settings in (baselines | bench.chosen()).items():
        arms[name] = {run.seed: run.evaluate() for run in bench.runs(settings, plan.FINAL_SEEDS)}
    arms |= reference_arms(bench)

    table = summarize(arms, figures=list(arms[BASELINE][0].figures()))
    bench.write("table-1", table)
    pools = arms[BASELINE][0].pooled.values()
    bench.write("demand", pd.DataFrame(map(vars, pools))[["group", "items", "demand", "catalogue"]])
    bench.write("differences", differences(arms))


def reference_arms(bench: Bench) -> dict[str, dict[int, Evaluation]]:
    """Tuned once on validation. Like MF they are blind to order, and ALS has its width."""
    arms: dict[str, dict[int, Evaluation]] = {}
    width = 8 if bench.quick else int(plan.OTHER_MODELS["dim"])
    for name, seeds in {"Popularity": (0,), "EASE": (0,), "ALS": plan.GRID_SEEDS}.items():
        config = TrainConfig(model=name, recency=0, dim=width if name == "ALS" else None)
        arms[name] = {}
        for seed in seeds:
            trained = train(bench.dataset, config, seed=seed)
            config, arms[name][seed] = trained.config or config, trained.evaluate()
    return arms


def differences(arms: dict[str, dict[int, Evaluation]]) -> pd.DataFrame:
    """The intervals of one claim hold together at 95%."""
    tables = [
        compare(
            {baseline: arms[baseline], model: arms[model]},
            figures=figures,
            level=1 - 0.05 / len(pairs),
        ).assign(claim=claim)
        for claim, (pairs, figures) in _COMPARED.items()
        for model, baseline in pairs
        if arms.get(model) and arms.get(baseline)
    ]
    return pd.concat(tables)
