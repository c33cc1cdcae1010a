"""An epoch of each kind of training, on a synthetic log about the size of MovieLens-1M."""

from typing import Any

from protomf_jax import TrainConfig, synthetic_dataset

from .clocks import describe_machine, matmul_rate, seconds
from .training import warm_epoch

_KINDS: dict[str, dict[str, Any]] = {
    "Users as histories": {"users": "history"},
    "A table of users, whole softmax": {"users": "table"},
    "A table of users, sampled softmax": {"users": "table", "catalogue": "sampled"},
    "The published recipe": {"preset": "published-ml-1m"},
}


def main() -> None:
    """Each epoch includes its validation."""
    split = synthetic_dataset(users=6000, items=3200, interactions=570_000).split()
    print(describe_machine(matmul_rate()))
    for name, settings in _KINDS.items():
        config = TrainConfig(**settings).for_split(split)
        epoch, compilation = warm_epoch(config, config.training_data(split))
        warm = seconds(epoch, 3)
        print(
            f"{name}: {warm:.3g} s, {split.train.nnz / warm:,.0f} pairs a second; "
            f"compiled in {compilation:.1f} s"
        )


if __name__ == "__main__":
    main()
