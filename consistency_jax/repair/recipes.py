"""The closed-form repairs that the search tries, as points on a few ladders."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..common.arrays import product
from .transforms import Linear, Repair, centering, quietest_axis, tempering, whitening

_FITTED_ROWS = 2**17
_LADDERS = {
    "center": (False, True),
    "whiten": (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.75, 1),
    "temper": (-0.25, 0, 0.15, 0.3, 0.5, 0.65, 0.8, 0.9, 1),
    "lift": (0, 0.1, 0.15, 0.2, 0.3),
}


class Recipe(NamedTuple):
    """Centre, whiten and temper. Tempering undoes part of the first two, so they then repeat."""

    center: bool = False
    whiten: float = 0
    temper: float = 0
    lift: float = 0

    def uses_only(self, allowed: Collection[str]) -> bool:
        names = "center", "whiten", "temper", "temper"
        return all(name in allowed for name, value in zip(names, self, strict=True) if value)

    def neighbours(self) -> Iterator["Recipe"]:
        for name, ladder in _LADDERS.items():
            at = ladder.index(getattr(self, name))
            for value in ladder[max(at - 1, 0) : at] + ladder[at + 1 : at + 2]:
                yield self._replace(**{name: value})  # type: ignore[arg-type]

    def describe(self) -> str:
        """In the words of docs/guide/repair.md."""
        parts = {
            "centre": self.center,
            f"even out the axes by {self.whiten:.0%}": self.whiten,
            f"even out the lengths by {self.temper:.0%}": self.temper > 0,
            f"spread the lengths by {-self.temper:.0%}": self.temper < 0,
            f"keep the old lengths in {self.lift:.0%} of a row": self.lift,
        }
        return ", ".join(words for words, is_used in parts.items() if is_used) or "nothing"

    def fitted(self, table: Array) -> Repair:
        repair, rows = Repair(), table[:: 1 + len(table) // _FITTED_ROWS]
        axis = quietest_axis(rows - rows.mean(0))

        def add(step: Repair) -> None:
            nonlocal repair, rows
            repair, rows = repair.then(step), step(rows)

        def even_out(power: float) -> None:
            if self.center:
                add(centering(rows))
            if power:
                add(whitening(rows, float(power)))

        even_out(self.whiten)
        if self.temper or self.lift:
            add(tempering(rows, float(self.temper), lift=float(self.lift), axis=axis))
            even_out(self.whiten if self.whiten == 1 else 0)
        if self.lift:
            add(_stretched(rows, axis, float(self.lift)))
        return repair


STARTS = (
    *(Recipe(True, whiten) for whiten in (0, 0.3, 0.6, 1)),
    Recipe(False, 0.3),
    Recipe(False, 1),
    *(Recipe(False, 0, temper) for temper in (0.3, 1)),
    *(Recipe(True, whiten, temper) for whiten in (0.3, 1) for temper in (0.3, 0.65)),
    Recipe(True, 1, 0.65, 0.15),
    Recipe(True, 1, 0.8, 0.2),
)


@jax.jit
def _stretched(rows: Array, axis: Array, share: float) -> Repair:
    """Give the axis this share of a row's length again."""
    deviation = jnp.maximum(product(rows, axis).std(), 1e-30)
    gain = jnp.minimum(share * jnp.sqrt(jnp.sum(rows**2, -1).mean()) / deviation, 100)
    return Repair((Linear(jnp.eye(len(axis)) + (gain - 1) * jnp.outer(axis, axis)),))
