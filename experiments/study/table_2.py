"""Table 2: the grid of k and λ, and the three masks. Validation figures only."""

from . import plan
from .bench import Bench

MASKS = ["hard", "straight-through", "soft"]


def run(bench: Bench) -> None:
    bench.write("table-2", bench.sweep(plan.grid(bench.quick), plan.GRID_SEEDS))
    filtered = bench.chosen()[plan.FILTER]
    bench.write("masks", bench.sweep([filtered | {"mask": MASKS}], plan.GRID_SEEDS))
