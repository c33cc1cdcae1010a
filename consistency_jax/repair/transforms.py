"""Repairs as pytrees of steps. Each maps a row on its own, so it applies to new items too."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ..common.errors import InputError
from ..common.results import Result
from ..measure.inspection import inspect_rows

# Below these shares of the usual variance or length lies rounding, which must not be blown up.
_LEAST_VARIANCE, _LEAST_LENGTH = 1e-4, 1e-3


def product(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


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
    """A unit vector along which the log length replaces the row's own entry; or zeros."""
    lift: Float[Array, ""]

    def __call__(self, rows: Array) -> Array:
        logs = log_lengths(rows, self.length)
        rows = rows * jnp.exp(-self.power * logs)
        return rows + (self.lift * logs - product(rows, self.axis[:, None])) * self.axis


class Learned(NamedTuple):
    """One hidden layer reads a row's direction and length, and corrects both."""

    length: Float[Array, ""]
    hidden: Float[Array, "d_plus_2 width"]
    out: Float[Array, "width d_plus_1"]

    def __call__(self, rows: Array) -> Array:
        logs = log_lengths(rows, self.length)
        lengths, root = self.length * jnp.exp(logs), rows.shape[-1] ** 0.5
        inputs = jnp.concatenate([rows / lengths, logs, jnp.ones_like(logs)], -1)
        change = product(jax.nn.relu(product(inputs, self.hidden)), self.out)
        return (rows + lengths * change[..., 1:] / root) * jnp.exp(jnp.tanh(change[..., :1]))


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
    variances, axes = principal_axes(jnp.asarray(table, jnp.float32))
    gains = jnp.maximum(variances, _LEAST_VARIANCE) ** (power * -0.5)
    gains /= jnp.sqrt(jnp.maximum(jnp.mean(variances * gains**2), _LEAST_VARIANCE))
    return Repair((Linear(product(axes * gains, axes.T)),))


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
    axis = principal_axes(table)[1][:, 0] if axis is None else jnp.asarray(axis, jnp.float32)
    scale = lift * length / jnp.maximum(log_lengths(table, length).std(), 1e-3)
    return Repair((Temper(jnp.float32(power), length, axis * (scale != 0), scale),))


def scaling(table: np.ndarray) -> Repair:
    """Brings a table whose squares would leave float32's range to a usual scale."""
    largest = float(inspect_rows(table).high.max())
    if largest == 0 or 1e-6 < largest < 1e6:
        return Repair()
    return Repair((Linear(jnp.eye(table.shape[1]) * 2.0 ** -min(np.frexp(largest)[1], 126)),))


def principal_axes(table: Array) -> tuple[Array, Array]:
    """Rising variances about 0 with a mean of 1, and their axes as columns."""
    table = table / jnp.maximum(jnp.abs(table).max(), 1e-30)
    variances, axes = jnp.linalg.eigh(product(table.T, table))
    return jnp.maximum(variances, 0) / jnp.maximum(variances.mean(), 1e-30), axes


def usual_length(table: Array) -> Array:
    """The geometric mean of the rows' lengths."""
    root_mean_square = jnp.sqrt(jnp.sum(table**2, -1).mean() + 1e-30)
    return root_mean_square * jnp.exp(log_lengths(table, root_mean_square).mean())


def log_lengths(rows: Array, unit: Array) -> Float[Array, "*batch 1"]:
    return jnp.log(jnp.sum((rows / unit) ** 2, -1, keepdims=True) + _LEAST_LENGTH**2) / 2
