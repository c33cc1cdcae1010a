"""A page on which one can search a run's prototypes, and see them on a map."""

import base64
import hashlib
from pathlib import Path

import jax
import jax.numpy as jnp
import jinja2
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from consistency_jax.common.errors import InputError

from ..models.towers import unit_rows
from ..serving.explanations import item_names

_NEIGHBORS, _STEPS, _EARLY_STEPS, _EARLY_PULL = 10, 200, 60, 8.0
_MOST_PROTOTYPES, _SHOWN_ITEMS = 8192, 10
# Okabe and Ito's colours, which readers with any colour vision can tell apart.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")


@jax.jit
def map_places(vectors: Float[Array, "n d"]) -> Float[Array, "n 2"]:
    """Within the unit square, by t-SNE (van der Maaten and Hinton, 2008) on nearest neighbours."""
    rows, count = unit_rows(vectors - vectors.mean(0)), len(vectors)
    near = jax.lax.top_k(rows @ rows.T, min(_NEIGHBORS + 1, count))[1]
    first = jnp.pad(rows, ((0, 0), (0, 2)))
    first = first @ jnp.linalg.eigh(first.T @ first)[1][:, -2:]

    def step(number: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (places, speed), pull = state, jnp.where(number < _EARLY_STEPS, _EARLY_PULL, 1.0)
        gaps = places[:, None] - places[near]
        forces = gaps / (1 + jnp.sum(gaps**2, -1, keepdims=True)) / near.size / 2
        attraction = forces.sum(1).at[near].add(-forces)
        x, y = places.T
        closeness = 1 / (1 + (x[:, None] - x) ** 2 + (y[:, None] - y) ** 2)
        sums = closeness**2 @ jnp.column_stack([places, jnp.ones(count)])
        repulsion = (places * sums[:, 2:] - sums[:, :2]) / closeness.sum()
        speed = 0.8 * speed + count / pull * (repulsion - pull * attraction)
        return places + speed, speed

    places = jax.lax.fori_loop(0, _STEPS, step, (first, 0 * first))[0]
    return (places - places.min(0)) / (jnp.ptp(places, 0) + 1e-9)


def atlas(rows: pd.DataFrame, positions: np.ndarray) -> bytes:
    """For rows of `Recommender.prototypes`. It needs no network, and names no user."""
    if len(rows) > _MOST_PROTOTYPES:
        raise InputError(f"A map takes up to {_MOST_PROTOTYPES:,} prototypes, not {len(rows):,}.")
    places = np.asarray(map_places(positions))[rows.index]
    leading = rows["groups"].str[0]
    colors = dict(zip(leading.value_counts().index, _COLORS, strict=False))
    prototypes = [
        row | {"shown": item_names(row)[:_SHOWN_ITEMS], "place": place, "color": colors.get(group)}
        for row, place, group in zip(rows.to_dict("records"), places, leading, strict=True)
    ]
    folder = Path(__file__).parent
    script = (folder / "atlas.js").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    pages = jinja2.Environment(loader=jinja2.FileSystemLoader(folder), autoescape=True)
    page = pages.get_template("atlas.html").render(
        prototypes=prototypes, colors=colors, script=script, digest=digest
    )
    return page.encode(errors="replace")
