"""Slow, obvious float64 versions of what the packages compute."""

import numpy as np


def scores(table, query, similarity="dot", center=False):
    table, query = np.asarray(table, float), np.asarray(query, float)
    if center:
        table, query = table - table.mean(0), query - table.mean(0)
    if similarity == "euclidean":
        return -((table - query) ** 2).sum(1)
    products = (table * query).sum(1)
    if similarity == "dot":
        return products
    lengths = np.linalg.norm(table, axis=1) * np.linalg.norm(query)
    return products / np.where(lengths > 0, lengths, 1)


def precision(table, members, similarity="dot", center=False):
    """Works on k times the mean, so that ties on an integer table are exact."""
    table, k = np.asarray(table, float), len(members)
    if center:
        table = table - table.mean(0)
    total = table[members].sum(0)
    found = scores(table * k if similarity == "euclidean" else table, total, similarity)
    cut = np.sort(found)[-k]
    above, tied = found > cut, found == cut
    return (above[members].sum() + (k - above.sum()) * tied[members].sum() / tied.sum()) / k


def random_table_consistency(sample, items, dim, sizes, trials=20_000):
    """Mean and standard error over fresh tables, whose first k rows are the set."""
    tables = np.asarray(sample(np.random.default_rng(0), (trials, items, dim)), float)
    shares = []
    for k in sizes:
        found = np.einsum("tnd,td->tn", tables, tables[:, :k].sum(1))
        cut = np.sort(found)[:, [-k]]
        above, tied = found > cut, found == cut
        left = k - above.sum(1)
        shares.append((above[:, :k].sum(1) + left * tied[:, :k].sum(1) / tied.sum(1)) / k)
    return np.mean(shares, 1), np.std(shares, 1) / np.sqrt(trials)
