"""Compare the candidates on validation: python -m experiments.inclusion.candidates DATA."""

from pathlib import Path

import typer

from protomf_jax import evaluate

from .. import datasets
from ..records import RESULTS, Records
from .methods import METHODS, Bench


def main(
    data: Path,
    name: str = "lfm-countries",
    preset: str = "plain",
    methods: str = ",".join(METHODS),
    seeds: str = "0,1",
    out: Path = RESULTS / "inclusion-candidates.csv",
) -> None:
    """Add what OUT lacks, one row for each method, setting and seed."""
    dataset, records = datasets.load(name, data), Records(out)
    for seed in map(int, seeds.split(",")):
        bench = Bench(dataset, {"preset": preset}, "validation", seed)
        for method in methods.split(","):
            for setting in METHODS[method][1]:
                row = {"data": name, "preset": preset, "method": method, "setting": setting}
                if records.find(**row, seed=seed):
                    continue
                vectors = METHODS[method][0](bench, setting)
                found = evaluate(*vectors, bench.split, groups=bench.groups, part=bench.part)
                under = found.pooled["under"]
                misses = [abs(g.exposure / g.demand - 1) for g in found.groups if g.role == "under"]
                figures = {"ndcg": found.full.ndcg, "exposure": under.exposure}
                figures |= {"demand": under.demand, "worst_miss": max(misses)}
                figures |= {"hit_rate": under.hit_rate, "shown": under.shown}
                print(records.add(row | {"seed": seed} | figures), flush=True)


if __name__ == "__main__":
    typer.run(main)
