"""Several held-out items, groups of users, and vectors from another library."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from consistency_jax.cli import app as consistency
from protomf_jax import Groups, Split, evaluate, load_export, load_run
from protomf_jax.cli import app
from tests.commands import refusal, run, run_json

USERS, ITEMS = 30, 140
IDS = tuple(f"u{n}" for n in range(USERS)), tuple(f"{n:03}" for n in range(ITEMS))
RNG = np.random.default_rng(0)
PART = RNG.choice(4, (USERS, ITEMS), p=[0.1, 0.01, 0.04, 0.85])
SPLIT = Split(*IDS, *(sparse.csr_array(PART == n) for n in range(3)))  # noqa: SIM300
# Small integers tie often.
VECTORS = RNG.integers(-2, 3, (USERS, 3)), RNG.integers(-2, 3, (ITEMS, 3))


def ranked(user):
    """The unseen items, best first, with held-out ones last among equals."""
    scores = VECTORS[1] @ VECTORS[0][user]
    return sorted(np.flatnonzero(PART[user] > 1), key=lambda i: (-scores[i], PART[user, i] == 2))


def brute_force(cutoff):
    rows = []
    for user in np.flatnonzero((PART == 2).any(1)):
        hits = PART[user, ranked(user)] == 2
        gains = 1 / np.log2(np.arange(len(hits)) + 2)
        ndcg = (hits * gains)[:cutoff].sum() / gains[: min(cutoff, hits.sum())].sum()
        rows.append((user, hits[:cutoff].sum() / hits.sum(), ndcg, hits[:cutoff].any()))
    return pd.DataFrame(rows, columns=["user", "recall", "ndcg", "hr"]).astype(float)


def test_any_cut_off_and_every_group_equal_brute_force():
    odd_items = Groups.from_labels(IDS[1], dict.fromkeys(IDS[1][1::2], "odd"))
    odd_users = Groups.from_labels(IDS[0], dict.fromkeys(IDS[0][1::2], "odd"))
    found = evaluate(
        *VECTORS, SPLIT, groups=odd_items, user_groups=odd_users, cutoffs=[1, 3, 10, 500]
    )
    for cutoff in (1, 3, 10, 500):
        for name, values in brute_force(cutoff).drop(columns="user").items():
            np.testing.assert_allclose(found.by_user[f"full_{name}@{cutoff}"], values, atol=1e-6)
    by_parity = brute_force(10).groupby(lambda row: brute_force(10).user[row] % 2).ndcg.mean()
    served = {group.group: group.full.ndcg for group in found.user_groups}
    assert served == pytest.approx({None: by_parity[0], "odd": by_parity[1]})
    hits = [i for user in range(USERS) for i in ranked(user)[:10] if PART[user, i] == 2]
    for parity, group in enumerate((found.pooled["no_group"], found.groups[0])):
        assert group.held_out == (PART[:, parity::2] == 2).sum()
        assert group.hit_rate == pytest.approx(sum(i % 2 == parity for i in hits) / group.held_out)


def test_equal_scores_find_nothing():
    assert (
        evaluate(np.ones((USERS, 1)), np.ones((ITEMS, 1)), SPLIT).figures()["full_recall@20"] == 0
    )


def export(folder, vectors=VECTORS, change=lambda frame: frame):
    for side, ids, table in zip(("user", "item"), IDS, vectors, strict=True):
        np.save(folder / f"{side}_vectors.npy", table)
        (folder / f"{side}_ids.txt").write_text("\r\n".join(ids))
    rows = [
        (IDS[0][u], IDS[1][i], "train" if PART[u, i] < 2 else "test")
        for u, i in np.argwhere(PART < 3)
    ]
    change(pd.DataFrame(rows, columns=["user", "item", "part"])).to_parquet(
        folder / "split.parquet"
    )
    return folder


def test_an_export_without_validation_gets_figures_and_groups(tmp_path, save):
    items = save("item,country\n000,[bold]x\n001,BR\n", "items.csv")
    arguments = "evaluate", export(tmp_path), "--item-file", items, "--group-by", "country"
    result = run_json(app, *arguments, "--under", "br")
    assert result["test"]["full"]["recall@20"] == pytest.approx(brute_force(20).recall.mean())
    assert (result["validation"], result["pooled"]["under"]["items"]) == (None, 1)
    shown = run(app, *arguments).stdout
    assert all(word in shown for word in ("[bold]x", "No group", "Top 20 of all items"))


def test_implicit_gives_the_same_ndcg_for_its_own_model(tmp_path):
    from implicit.cpu.als import AlternatingLeastSquares
    from implicit.evaluation import ndcg_at_k
    from threadpoolctl import threadpool_limits

    train, test = (sparse.csr_matrix(marks, dtype=np.float32) for marks in (PART < 2, PART == 2))
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(8, random_state=0)
        model.fit(train, show_progress=False)
    # Items with the same users tie, and implicit breaks ties by chance.
    model.item_factors += np.random.default_rng(0).normal(0, 1e-3, (ITEMS, 8)).astype(np.float32)
    folder = export(tmp_path, (model.user_factors, model.item_factors))
    expected = ndcg_at_k(model, train, test, K=20, show_progress=False)
    assert evaluate(*load_export(folder)).figures()["full_ndcg@20"] == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda f: f.replace("007", "7"), "holds '7', which is not in item_ids.txt"),
        (lambda f: f.replace("test", "holdout"), "'holdout', which is not train or"),
        (lambda f: pd.concat([f, f[:1].assign(part="validation")]), "in more than one part"),
        (lambda f: f.assign(part="train"), "no row whose part is test"),
    ],
)
def test_a_faulty_export_is_named(tmp_path, change, cause):
    assert cause in refusal(app, "evaluate", export(tmp_path, change=change))


@pytest.mark.long
def test_a_run_on_own_files_keeps_its_split_and_groups_and_can_be_audited(tmp_path, save):
    files = [
        save(
            "".join(f"{IDS[0][u]} {' '.join(np.array(IDS[1])[marks[u]])}\n" for u in range(USERS)),
            name,
        )
        for name, marks in (("a.txt", PART < 2), ("b.txt", PART == 2))
    ]
    users, out = save("user;Sex\nu1;F\nu2;M\nu3;F\n", "people.csv"), tmp_path / "run"
    trained = run_json(
        *(app, "train", files[0], "--test-file", files[1], "--out", out, "--model", "mf"),
        *("--epochs", 1, "--user-file", users, "--group-by", "sex", "--under", "f"),
    )
    assert trained["data"]["split"] == "given"
    assert [(g["group"], g["role"], g["users"]) for g in trained["user_groups"]] == [
        ("F", "under", 2),
        ("M", None, 1),
        (None, None, 27),
    ]
    assert run_json(app, "evaluate", out) | {"seconds": 0} == trained | {"seconds": 0}
    assert "Read people.csv: 3 rows; semicolon" in run(app, "evaluate", out).stdout

    run(app, "export", out, "--out", tmp_path / "export")
    assert run_json(app, "evaluate", tmp_path / "export")["test"] == trained["test"]
    audits = [
        run_json(consistency, "audit", table, "--sets", files[0], "--trials", 4)
        for table in (out, tmp_path / "export")
    ]
    assert audits[0]["rows"] == audits[1]["rows"]
    assert audits[0]["items"] == len(load_run(out).split.item_ids)
