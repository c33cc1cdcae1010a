"""The main comparison under the paper's own recipe."""

import pandas as pd

from protomf_jax import Evaluation

from . import plan
from .bench import Bench
from .table_1 import differences

_MODELS = (plan.BASELINE, *plan.EXTENSIONS)
_KNOBS = ("k_user", "k_item", "spread_user", "spread_item")


def run(bench: Bench) -> None:
    """Write each run's test figures, and the paired differences."""
    preset = "published-ml-1m" if bench.name == "ml-1m" else "published-lastfm"
    recipe: plan.Settings = {"preset": preset}
    if bench.most_epochs:
        recipe["epochs"] = bench.most_epochs
    chosen, rows = bench.chosen(), []
    arms: dict[str, dict[int, Evaluation]] = {model: {} for model in _MODELS}
    for model in _MODELS:
        knobs = {name: chosen[model][name] for name in _KNOBS}
        for own in bench.runs(recipe | knobs, plan.GRID_SEEDS):
            arms[model][own.seed] = found = own.evaluate()
            epochs = {"epochs": len(own.history), "best_epoch": own.best_epoch}
            rows.append({"model": model, "seed": own.seed, **knobs, **epochs, **found.figures()})
    bench.write("published", pd.DataFrame(rows))
    bench.write("published-differences", differences(arms))
