"""The published MovieLens-1M recipe, once, and one change to trace any shortfall."""

import pandas as pd

from . import plan
from .bench import Bench

_RECIPE = {"preset": "published-ml-1m"}
_CHANGES: dict[str, plan.Settings] = {
    "Cosine decay of the rate, over 20 epochs": {"epochs": 20, "schedule": "cosine"},
}


def run(bench: Bench) -> None:
    if bench.name != "ml-1m" and not bench.quick:
        return
    both = {name: bench.chosen()[plan.BOTH][name] for name in plan.KNOBS}
    variants = {plan.BASELINE: {}, plan.BOTH: both} | ({} if bench.quick else _CHANGES)
    rows = []
    for name, changes in variants.items():
        (trained,) = bench.runs(_RECIPE | changes, [0])
        test, validation = trained.evaluate(), trained.evaluate("validation").sampled
        rows.append(
            {"model": name, "epochs": len(trained.history), "best_epoch": trained.best_epoch}
            | {"validation_hr": validation.hit_rate, **vars(test.sampled)}
            | {"gap": test.figures()[plan.GAP]}
        )
        bench.write("published", pd.DataFrame(rows))
