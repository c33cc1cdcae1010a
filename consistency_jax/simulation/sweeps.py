"""A grid of laws, catalogue sizes, widths and set sizes, as one pure function."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from ..common.errors import InputError, unknown_name
from ..common.results import TypesetResult
from ..distributions.distribution import Distribution
from ..distributions.shapes import as_floats, is_traced
from ..measure.estimate import Estimate
from ..measure.trials import DEFAULT_TRIALS
from ..theory import formula_consistency
from .conditional.estimator import conditional_consistency
from .drawn_tables import catalog_consistency

if TYPE_CHECKING:
    import pandas as pd

Method = Literal["conditional", "catalog", "formula"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sweep(TypesetResult):
    """Estimates on four axes, in the order of the fields that label them."""

    distributions: tuple[Distribution, ...]
    items: Any
    dim: Any
    k: Any
    estimate: Estimate

    def to_frame(self, names: Sequence[str] | None = None) -> "pd.DataFrame":
        """One row per point. `names` replace the laws' own labels."""
        import pandas as pd

        laws = names or [law.label for law in self.distributions]
        # A float's shortest text undoes float32's rounding of counts such as 1e12.
        counts = ([float(str(n)) for n in np.asarray(a)] for a in (self.items, self.dim, self.k))
        axes = ([int(n) if n.is_integer() else n for n in axis] for axis in counts)
        labels = pd.DataFrame(
            itertools.product(laws, *axes), columns=["distribution", "items", "dim", "k"]
        )
        return labels.assign(**self.estimate.columns("consistency"))


def sweep(
    key: PRNGKeyArray,
    distributions: Distribution | Sequence[Distribution],
    *,
    items: Any,
    dim: Any,
    k: Any,
    method: Method = "conditional",
    trials: int = DEFAULT_TRIALS,
    max_k: int | None = None,
) -> Sweep:
    """Consistency at every combination, under one `jit` if you like.

    Laws may be of different families. The laws and k may be traced, and `items` too unless the
    method is `catalog`. Points share their random draws, so their differences are steady.
    """
    laws = check_sweep(distributions, method)
    items, dim, k = (axis_of(values) for values in (items, dim, k))

    def curves(law: Distribution, dim: Any) -> Estimate:
        shape: dict[str, Any] = {"dim": dim, "k": k, "max_k": max_k}
        if method == "formula":
            return Estimate.exact(formula_consistency(law, items=items, **shape))
        if method == "conditional":
            return conditional_consistency(key, law, items=items, trials=trials, **shape)
        return stacked(
            [catalog_consistency(key, law, items=n, trials=trials, **shape) for n in items]
        )

    estimate = stacked([stacked([curves(law, d) for d in dim], axis=1) for law in laws])
    return Sweep(laws, as_floats(items), as_floats(dim), k, estimate)


def check_sweep(
    distributions: Distribution | Sequence[Distribution], method: str
) -> tuple[Distribution, ...]:
    if method not in get_args(Method):
        raise unknown_name("method", method, get_args(Method))
    laws = tuple(distributions) if isinstance(distributions, Sequence) else (distributions,)
    if not laws or not all(isinstance(law, Distribution) for law in laws):
        raise InputError(f"Give one or more laws such as normal(), not {distributions!r}.")
    return laws


def axis_of(values: Any) -> Any:
    """One or many values as a flat array, which stays concrete if they are."""
    return jnp.ravel(jnp.asarray(values)) if is_traced(values) else np.ravel(values)


def stacked(estimates: Sequence[Estimate], axis: int = 0) -> Estimate:
    xp: Any = jnp if is_traced(estimates) else np
    return jax.tree.map(lambda *figures: xp.stack(figures, axis), *estimates)
