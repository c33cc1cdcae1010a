"""Repairs as pytrees of steps. Each maps a row on its own, so it applies to new items too."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ..common.arrays import product
from ..common.errors import InputError
from ..common.results import Result
from ..measure.inspection import inspect_rows
from .network import Network, log_lengths, usual_length

# Below this share of the usual variance lies rounding, which must not be blown up.
_LEAST_VARIANCE = 1e-4


class Shift(NamedTuple):
    vector: Float[Array, " d"]

    def __call__(self, rows: Array) -> Array:
        return rows + self.vector


class Linear(NamedTuple):
    matrix: Float[Array, "d d"]

    def __call__(self, rows: Array) -> Array:
        return product(rows, self.matrix)


class Temper(NamedTuple):
    power: Float[Array, ""]
    length: Float[Array, ""]
    """The length that stays as it is."""
    axis: Float[Array, " d"]
    """A unit vector along which the log length replaces the row's entry, unless `lift` is 0."""
    lift: Float[Array, ""]

    def __call__(self, rows: Array) -> Array:
        logs = log_lengths(rows, self.length)
        rows = rows * jnp.exp(-self.power * logs)
        replaced = product(rows, self.axis[:, None]) * (self.lift != 0)
        return rows + (self.lift * logs - replaced) * self.axis


class Learned(Network):
    """The first output stretches a row, and the others turn it."""

    def __call__(self, rows: Array) -> Array:
        change = self.outputs(features := self.features(rows))
        lengths = self.length * jnp.exp(features[..., -2:-1])
        turn = lengths * change[..., 1:] / rows.shape[-1] ** 0.5
        return (rows + turn) * jnp.exp(jnp.tanh(change[..., :1]))


Step = Shift | Linear | Temper | Learned
STEPS: dict[str, type[Step]] = {
    "shift": Shift,
    "linear": Linear,
    "temper": Temper,
    "learned": Learned,
}
_apply = jax.jit(lambda step, rows: step(rows))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Repair(Result):
    """Call it on rows. With no steps it changes nothing.

    >>> table = jnp.array([[1.0, 0.0], [3.0, 4.0]])
    >>> centred = centering(table)
    >>> both = centred.then(tempering(centred(table), 1.0))
    >>> both(table).round(2).tolist()
    [[-1.0, -2.0], [1.0, 2.0]]
    """

    steps: tuple[Step, ...] = ()

    def __call__(self, rows: Float[ArrayLike, "*batch d"]) -> Float[Array, "*batch d"]:
        found = jnp.asarray(rows, jnp.float32)
        if self.steps and found.shape[-1:] != (self.width,):
            raise InputError(f"This repair is for rows of width {self.width}, not {found.shape}.")
        for step in self.steps:
            found = _apply(step, found)
        return found

    def then(self, other: "Repair") -> "Repair":
        """This repair, and `other` on its result."""
        return Repair(self.steps + other.steps)

    def query_side(self) -> tuple[Float[Array, "d d"], Float[Array, " d"]] | None:
        """For a linear repair: the matrix and offset with which `query @ matrix + offset` ranks
        the old rows by inner product as the repaired query ranks the repaired ones."""
        if not self.steps or not all(isinstance(step, Shift | Linear) for step in self.steps):
            return None
        width = self.width
        linear = Repair(tuple(s for s in self.steps if isinstance(s, Linear)))(jnp.eye(width))
        return product(linear, linear.T), product(self(jnp.zeros(width)), linear.T)

    @property
    def width(self) -> int:
        """Of the rows that its steps take."""
        step = self.steps[0]
        if isinstance(step, Learned):
            return len(step.hidden) - 2
        return len(step.axis if isinstance(step, Temper) else step[0])


@jax.jit
def centering(table: Float[ArrayLike, "items d"]) -> Repair:
    """Subtract the table's mean row."""
    return Repair((Shift(-jnp.asarray(table, jnp.float32).mean(0)),))


@jax.jit
def whitening(table: Float[ArrayLike, "items d"], power: ArrayLike = 1.0) -> Repair:
    """Divide each principal axis by its scale^power, and keep the mean squared length.

    The axes are those of the rows as they are, so centre them first. Rows turn as little as they
    can (ZCA), and a missing dimension stays missing.
    """
    moments = _second_moments(jnp.asarray(table, jnp.float32))
    matrix = _matrix_power(moments, jnp.float32(power) * -0.5)
    variance = jnp.sum(product(matrix, moments) * matrix) / len(matrix)
    return Repair((Linear(matrix * lax.rsqrt(jnp.maximum(variance, _LEAST_VARIANCE))),))


@jax.jit
def tempering(
    table: Float[ArrayLike, "items d"],
    power: ArrayLike,
    *,
    lift: ArrayLike = 0.0,
    axis: Float[ArrayLike, " d"] | None = None,
) -> Repair:
    """Divide each row by its length^power: 1 makes all lengths equal.

    Length often stands for popularity. With a `lift`, the log length moves to one `axis`, by
    default that of least variance, where its deviation is that share of a row's length. A history's
    mean points along that axis and so still favours popular items; a random set's mean does not.
    """
    table = jnp.asarray(table, jnp.float32)
    length = usual_length(table)
    axis = quietest_axis(table) if axis is None else jnp.asarray(axis, jnp.float32)
    scale = lift * length * lax.rsqrt(jnp.maximum(log_lengths(table, length).var(), 1e-6))
    return Repair((Temper(jnp.float32(power), length, axis, scale),))


def scaling(table: np.ndarray) -> Repair:
    """Brings a table whose squares would leave float32's range to a usual scale."""
    largest = float(inspect_rows(table).high.max())
    if largest == 0 or 1e-6 < largest < 1e6:
        return Repair()
    return Repair((Linear(jnp.eye(table.shape[1]) * 2.0 ** -min(np.frexp(largest)[1], 126)),))


@jax.jit
def quietest_axis(table: Array) -> Array:
    """The unit vector along which the rows vary least about 0."""
    return _least_eigenvector(_second_moments(table))


def _second_moments(table: Array) -> Array:
    """About 0, and scaled so that their eigenvalues have a mean of 1."""
    table = table / lax.stop_gradient(jnp.where(table.any(), jnp.abs(table).max(), 1))
    gram = product(table.T, table)
    return gram * (len(gram) / jnp.where(table.any(), jnp.trace(gram), 1))


# The derivative of `eigh` divides by the gaps between eigenvalues, so these two have their own.
@jax.custom_jvp
def _matrix_power(matrix: Array, power: Array) -> Array:
    values, axes = jnp.linalg.eigh(matrix)
    return product(axes * jnp.maximum(values, _LEAST_VARIANCE) ** power, axes.T)


@_matrix_power.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """Daleckii and Krein's divided differences, which are slopes where eigenvalues meet."""
    (values, axes), power = jnp.linalg.eigh(primals[0]), primals[1]
    floored = jnp.maximum(values, _LEAST_VARIANCE)
    gains, gaps = floored**power, values[:, None] - values
    slopes, is_tie = power * gains / floored * (values == floored), abs(gaps) < 1e-3 * floored
    rates = jnp.where(is_tie, slopes, (gains[:, None] - gains) / jnp.where(is_tie, 1, gaps))
    change = (rates + rates.T) / 2 * product(product(axes.T, tangents[0]), axes)
    change += jnp.diag(gains * jnp.log(floored) * tangents[1])
    return product(axes * gains, axes.T), product(product(axes, change), axes.T)


@jax.custom_jvp
def _least_eigenvector(matrix: Array) -> Array:
    return jnp.linalg.eigh(matrix)[1][:, 0]


@_least_eigenvector.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Among tied axes the choice is arbitrary, so it is held."""
    values, axes = jnp.linalg.eigh(primals[0])
    gaps = jnp.where(values - values[0] > 1e-5, values[0] - values, jnp.inf)
    return axes[:, 0], product(axes / gaps, product(axes.T, product(tangents[0], axes[:, 0])))
