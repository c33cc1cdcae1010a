"""A streamed audit, on a table that is made to count as large."""

import jax
import numpy as np
import pytest
from jax.random import fold_in

from consistency_jax import audit, sample_set
from consistency_jax.measure import pieces
from tests import oracles

KEY = jax.random.key(0)


@pytest.mark.long_after_first
@pytest.mark.parametrize("similarity", ["euclidean", "dot", "cosine"])
def test_a_streamed_audit_equals_brute_force_and_reads_in_turns(monkeypatch, similarity):
    rng = np.random.default_rng(0)
    table = rng.integers(-3, 4, (101, 4)) if similarity != "cosine" else rng.normal(size=(101, 4))
    small = pieces.sizes()._replace(piece_bytes=30 * 16, member_bytes=90 * 16)
    monkeypatch.setattr("consistency_jax.measure.audit._fits_devices", lambda _: False)
    monkeypatch.setattr(pieces, "sizes", lambda: small)
    read, reads = pieces.placed_rows, []
    monkeypatch.setattr(
        pieces, "placed_rows", lambda rows, n: reads.append(len(rows)) or read(rows, n)
    )
    found = audit(KEY, table, [2, 5], trials=20, similarity=similarity).estimate.value

    draw = jax.jit(lambda k, trial: sample_set(fold_in(fold_in(KEY, k), trial), 101, k, max_k=5)[0])
    truth = [
        np.mean(
            [oracles.precision(table, np.asarray(draw(k, n))[:k], similarity) for n in range(20)]
        )
        for k in (2, 5)
    ]
    np.testing.assert_allclose(found, truth, atol=1e-6)
    assert reads == [26, 26, 26, 23] * 2
