"""All visible devices as one mesh with one axis."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

AXIS = "devices"
WHOLE, BY_ROWS = PartitionSpec(), PartitionSpec(AXIS)


def mesh() -> Mesh:
    return Mesh(np.array(jax.devices()), (AXIS,), axis_types=(AxisType.Auto,))


def placed(tree: Any, spec: PartitionSpec = WHOLE) -> Any:
    """Arrays that every host has, on the mesh. A host reads only the rows that its devices hold."""
    if jax.device_count() == 1:
        return jax.device_put(tree)
    sharding = NamedSharding(mesh(), spec)

    def place(leaf: Any) -> jax.Array:
        if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            words = place(jax.random.key_data(leaf))
            return jax.random.wrap_key_data(words, impl=jax.random.key_impl(leaf))
        if isinstance(leaf, jax.Array) and leaf.sharding == sharding:
            return leaf
        array = np.asarray(leaf)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return jax.tree.map(place, tree)


def placed_rows(table: np.ndarray, rows: int) -> jax.Array:
    """A table in float32, padded with zeros to `rows`, of which each device reads its own."""

    def read(index: Any) -> np.ndarray:
        own = np.asarray(table[index], np.float32)
        missing = len(range(rows)[index[0]]) - len(own)
        return np.pad(own, ((0, missing), (0, 0))) if missing else own

    return jax.make_array_from_callback(
        (rows, table.shape[1]), NamedSharding(mesh(), BY_ROWS), read
    )


def on_host(tree: Any) -> Any:
    """Whole NumPy arrays. With several hosts, all must call it."""

    def fetch(leaf: Any) -> np.ndarray:
        if isinstance(leaf, jax.Array) and not leaf.is_fully_addressable:
            return multihost_utils.process_allgather(leaf, tiled=True)
        return np.asarray(leaf)

    return jax.tree.map(fetch, tree)


def over_devices(function: Callable[[Any, Any], Any]) -> Any:
    """Compile `function(shared, rows)`. Each device gets an equal share of the rows, and the
    results are joined along their first axis. Pass it `placed` arrays."""
    if jax.device_count() > 1:
        specs: dict[str, Any] = {"in_specs": (WHOLE, BY_ROWS), "out_specs": BY_ROWS}
        function = jax.shard_map(function, mesh=mesh(), check_vma=False, **specs)
    return jax.jit(function)


def shared_scores(queries: jax.Array, items: jax.Array) -> jax.Array:
    """Their products, with the queries shared out among the devices, as in `on_each_device`.

    It is the one part of a step that takes longer to compute than to send.
    """
    return _constrained(on_each_device(queries) @ on_each_device(items).T, BY_ROWS)


def on_each_device(tree: Any) -> Any:
    """Under `jax.set_mesh` with an automatic axis named `devices`, keep these arrays whole."""
    return _constrained(tree, WHOLE)


def _constrained(tree: Any, spec: PartitionSpec) -> Any:
    is_shared = AXIS in jax.sharding.get_abstract_mesh().auto_axes
    return lax.with_sharding_constraint(tree, spec) if is_shared else tree
