"""What each process of test_devices.py computes: python -m tests.devices.work OUT [ADDRESS ID]."""

import json
import sys
from pathlib import Path

import jax
import numpy as np

import consistency_jax as cj
import protomf_jax as pm
from consistency_jax.common.devices.cluster import is_leader, join
from consistency_jax.measure import audit


def figures(out):
    key, found = jax.random.key(0), {}
    table = np.random.default_rng(0).integers(-3, 4, (1001, 6)).astype(np.float32)
    found["trials"] = cj.audit(key, table, [2, 7], tolerance=0.013).estimate.value
    audit.MOST_COPIED_BYTES = 0
    found["rows"] = cj.audit(key, table, [2, 7], tolerance=0.013).estimate.value
    shape = {"items": 203, "dim": 6, "k": [2, 5], "trials": 53}
    for method in ("conditional", "catalog"):
        found[method] = cj.simulate(key, cj.normal(), method=method, **shape).estimate.value

    data, shares = pm.synthetic_dataset(users=61, items=401, interactions=2500), []

    class Watcher(pm.Checkpoints):
        def offer(self, stage, position, *, force=False):
            shares.append(max(len(s.data) for s in position[0].params.items.addressable_shards))
            super().offer(stage, position, force=force)

    for catalogue in ("whole", "sampled"):
        config = pm.TrainConfig(
            model="i-protomf",
            users="table",
            dim=6,
            item_prototypes=4,
            epochs=2,
            catalogue=catalogue,
            batch_size=13,
            # It takes a maximum over items that all but tie, so rounding would pick the winner.
            grounding_item=0,
        )
        run = pm.train(data, config, checkpoints=Watcher(out / f"state-{catalogue}", every=0))
        pm.save_run(run, out / catalogue)
        found[f"train-{catalogue}"] = run.vectors()[1]
    events = np.random.default_rng(0).integers(0, [[61], [401], [10**6]], (3, 2500))
    for kind, own in (
        ("untimed", data),
        ("timed", pm.Dataset(pm.Interactions.from_events(*events))),
    ):
        config = pm.TrainConfig(model="mf", users="history", dim=6, epochs=2, batch_size=13)
        found[f"history-{kind}"] = pm.train(own, config).vectors()[0]
    grid = pm.Grid.from_cases(
        {
            "model": "mf",
            "users": "table",
            "dim": 4,
            "epochs": 1,
            "learning_rate": [0.01, 0.02, 0.03, 0.04, 0.05],
        }
    )
    found["sweep"] = pm.run_sweep(data, grid, out / "sweep").table["sampled_ndcg@10"]
    return {name: np.asarray(value).tolist() for name, value in found.items()} | {
        "share": shares[-1]
    }


if __name__ == "__main__":
    out = Path(sys.argv[1])
    if sys.argv[2:]:
        join(sys.argv[2], 2, int(sys.argv[3]))
    result = figures(out)
    if is_leader():
        (out / "figures.json").write_text(json.dumps(result))
