"""A small log with awkward ids, and ways to write and inspect it."""

ROWS = [("007", "NA", "5", "30"), ("7", "NA", "4", "10"), ("7", "4294967301", "3.5", "20")]
HEADER = ("user_id", "item_id", "rating", "timestamp")
EVENTS = [("7", "NA"), ("7", "4294967301"), ("007", "NA")]


def text(separator=",", header=HEADER, rows=ROWS, end="\n"):
    return "".join(separator.join(row) + end for row in (header, *rows))


def pairs(owner, matrix):
    found = matrix.tocoo()
    order = found.data.argsort(kind="stable")
    return [(owner.user_ids[found.row[n]], owner.item_ids[found.col[n]]) for n in order]


def events(dataset):
    """The pairs, oldest first."""
    return pairs(dataset.interactions, dataset.interactions.matrix)


def labels(ids, groups):
    rows = groups.membership.toarray()
    return {
        n: [g for g, has in zip(groups.names, r, strict=True) if has]
        for n, r in zip(ids, rows, strict=True)
    }
