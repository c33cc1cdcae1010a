from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse, special, stats

import consistency_jax as cj
from consistency_jax.cli import app
from consistency_jax.common.devices import sizes
from consistency_jax.holdout import folds
from consistency_jax.holdout.folds import Holdout, hold_out
from consistency_jax.holdout.origins import Origin, find_origin
from consistency_jax.holdout.scores import held_out_scores
from consistency_jax.holdout.sets import incidence, seed_of
from consistency_jax.queries import comparison, learned
from consistency_jax.queries.batches import Batches
from protomf_jax import synthetic_dataset
from tests.commands import refusal, run, run_json

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
TABLE = np.float32(RNG.normal(size=(60, 6)) * RNG.lognormal(0, 0.5, (60, 1)) + 0.3)
SETS = [RNG.choice(60, size, replace=False) for size in (1, 3, 5, 9, 16, 20)]
PADDED = np.array([np.pad(own, (0, 20 - len(own)), constant_values=-1) for own in SETS])


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def ridge(table, own, confidence, l2):
    gram = table.T @ table.astype(float)
    return np.linalg.solve(
        gram + l2 * np.eye(len(gram)) + confidence * table[own].T @ table[own], table[own].sum(0)
    )


def als(pairs, width=8, confidence=5, l2=8):
    def solve(rows, marks):
        return np.array([(1 + confidence) * ridge(rows, own, confidence, l2) for own in marks])

    table = np.random.default_rng(1).normal(size=(pairs.shape[1], width))
    for _ in range(12):
        table = solve(solve(table, pairs), pairs.T)
    return np.float32(table)


def svd(pairs, width=8):
    values, axes = np.linalg.eigh(pairs.T @ pairs.astype(float))
    return np.float32(axes[:, -width:] * values[-width:] ** 0.25)


def split(users, items):
    pairs = synthetic_dataset(users=users, items=items).interactions.matrix.toarray() > 0
    known = pairs & (np.random.default_rng(0).random(pairs.shape) > 0.2)
    usable = known.any(1) & (pairs & ~known).any(1)
    return known[usable], (pairs & ~known)[usable]


def ragged(pairs):
    return list(map(np.flatnonzero, pairs))


def recalls(scores, known, wanted):
    best = np.argsort(np.where(known, np.inf, -scores), kind="stable")[:, :20]
    return np.take_along_axis(wanted, best, 1).sum(1) / wanted.sum(1)


def write_log(path, sets, names=str):
    rows = (f"u{user},{names(item)}\n" for user, own in enumerate(sets) for item in own)
    path.write_text("user,item\n" + "".join(rows))
    return path


KNOWN, WANTED = split(500, 200)


def test_the_pure_functions_and_the_fitted_methods_follow_their_formulas():
    l2, where = 0.4 * np.square(TABLE).sum() / 6, PADDED >= 0
    counts = np.bincount(np.concatenate(SETS), minlength=60)
    rare = cj.rarity_weights(counts)[PADDED] * where
    cases = {
        "mean": (cj.mean_query(TABLE, PADDED, where), lambda own: TABLE[own].mean(0)),
        "unit": (
            cj.mean_query(cj.unit_rows(TABLE), PADDED, where),
            lambda own: unit(TABLE[own]).mean(0),
        ),
        "rarity": (
            cj.mean_query(TABLE, PADDED, rare),
            lambda own: (1 + counts[own]) ** -0.5 @ TABLE[own],
        ),
        "whitened": (
            cj.whitened_query(TABLE, PADDED, where, l2=0.4),
            lambda own: ridge(TABLE, own, 0, l2),
        ),
        "ridge": (
            cj.ridge_query(TABLE, PADDED, where, l2=0.4),
            lambda own: ridge(TABLE, own, 10, l2),
        ),
    }
    for name, (pure, formula) in cases.items():
        fitted = cj.query_method(KEY, TABLE, SETS, name).query_vectors(TABLE, SETS)
        for found in (pure, fitted):
            np.testing.assert_allclose(unit(found), unit([*map(formula, SETS)]), atol=2e-5)


def test_the_ridge_query_of_a_short_set_has_the_right_gradient():
    def total(confidence):
        return cj.ridge_query(TABLE, PADDED[1, :4], PADDED[1, :4] >= 0, confidence=confidence).sum()

    l2 = 0.1 * np.square(TABLE).sum() / 6
    low, high = (ridge(TABLE, SETS[1], own, l2).sum() for own in (9.99, 10.01))
    assert jax.grad(total)(10.0) == pytest.approx((high - low) / 0.02, rel=1e-2)
    assert np.isnan(cj.mean_query(TABLE, np.array([0, 60]))).all()

    # A weight of 0 can grow.
    rows, gram = TABLE[:3].astype(float), TABLE.T @ TABLE + l2 * np.eye(6)
    low, high = (
        np.linalg.solve(gram + 10 * rows.T * [1, 1, last] @ rows, [1, 1, last] @ rows).sum()
        for last in (-1e-4, 1e-4)
    )
    slopes = jax.grad(lambda w: cj.ridge_query(TABLE, np.arange(3), w).sum())(np.float32([1, 1, 0]))
    assert slopes[2] == pytest.approx((high - low) / 2e-4, rel=1e-3)


def test_recency_weighs_by_the_count_of_later_items():
    method = cj.query_method(KEY, TABLE, SETS, "recency")
    found = method.query_vectors(TABLE, [[7, 2, 5, 3]], [[30, 10, 30, 20]])
    np.testing.assert_allclose(
        found[0], np.average(TABLE[[7, 2, 5, 3]], 0, [1, 1 / 4, 1, 1 / 3]), rtol=1e-5
    )
    with pytest.raises(cj.InputError, match="need times"):
        method.query_vectors(TABLE, SETS)


def test_each_taste_gets_a_query():
    table = np.float32(np.repeat(np.eye(3), 4, 0) + 0.01 * RNG.normal(size=(12, 3)))
    found = cj.taste_queries(table, np.array([0, 1, 2, 3, 4, 5, 8]), blend=0)
    assert (np.asarray(found).max(0) > 0.99).all()


def test_the_loss_leaves_the_target_out():
    rows, bias, terms = unit(TABLE.astype(float)), RNG.normal(size=60), []
    rows[SETS[3][0]] = 0
    for own in SETS[1:]:
        rivals = np.delete(rows @ unit(rows[own].sum(0)) / 0.2 + bias, own)
        for item in own:
            score = rows[item] @ unit(rows[own].sum(0) - rows[item]) / 0.2 + bias[item]
            terms.append(special.logsumexp([score, *rivals]) - score)
    table = TABLE * rows.any(1, keepdims=True)
    found = cj.leave_out_loss(table, PADDED, where=PADDED >= 0, bias=bias, temperature=0.2)
    assert found == pytest.approx(np.mean(terms), rel=1e-4)


def test_learning_multiplies_at_full_precision():
    batches = Batches.of(0, incidence(SETS, 60), np.ones(60), 30, 1.0)
    rows = TABLE, TABLE[:, :2], TABLE[:, :3]
    for program in (
        cj.leave_out_loss.lower(TABLE, PADDED),
        learned._train_network.lower(TABLE, batches, 0.1),
        learned._correct.lower(rows, batches, 0, np.ones((2, 3)), 0.1),
    ):
        lines = program.as_text().splitlines()
        assert {"HIGHEST" in line for line in lines if "dot_general" in line} == {True}


def test_batches_hold_whole_sets_and_each_negative_as_often_as_its_chance_says():
    batches = Batches.of(0, incidence(ragged(KNOWN), 200), np.arange(200.0) ** 2, 100, 1.0)
    members, drawn, owners, inputs, _, slots, _ = jax.device_get(
        jax.vmap(batches.at)(np.arange(100))
    )
    assert {len(set(row)) for row in drawn} == {100}
    # Independent draws would be off by up to about 12.
    scale = optimize.brentq(lambda s: np.minimum(1, s * np.arange(200) ** 2).sum() - 100, 0, 1)
    chances = np.minimum(1, scale * np.arange(200) ** 2)
    np.testing.assert_allclose(np.bincount(drawn.ravel(), minlength=200), 100 * chances, atol=3)
    is_drawn = (members[..., None] == drawn[:, None]) & (inputs > 0)[..., None]
    np.testing.assert_array_equal(slots, np.where(is_drawn.any(-1), is_drawn.argmax(-1), 100))
    inner = {frozenset(members[7][owners[7] == n]) for n in range(1, owners[7].max())}
    assert len(inner) > 20
    assert inner <= set(map(frozenset, ragged(KNOWN)))


@pytest.mark.long
def test_an_accelerators_loop_sizes_give_the_same_queries(monkeypatch):
    def queries():
        return cj.query_method(KEY, TABLE, SETS, "tuned").query_vectors(TABLE, SETS)

    monkeypatch.setattr(learned, "_MOST_STEPS", 31)
    monkeypatch.setattr(learned, "_ROW_EPOCHS", 1000)
    on_cpu = queries()
    monkeypatch.setattr(sizes, "is_cpu", lambda: False)
    np.testing.assert_allclose(queries(), on_cpu, atol=1e-3)


def with_other_items(pairs, chosen):
    return ragged(np.where(np.isin(np.arange(len(pairs)), chosen)[:, None], pairs[:, ::-1], pairs))


def test_the_sets_that_report_take_no_part_in_the_choice(monkeypatch):
    """Sets of three, whose items are all held out in turn."""
    monkeypatch.setattr(folds, "_MOST_STDERR", 1)
    monkeypatch.setattr(folds, "_MOST_FOLDS", 3)
    monkeypatch.setattr(folds, "find_origin", lambda rows, _: Origin("independent", lambda _: rows))
    pairs = KNOWN & (KNOWN.cumsum(1) <= 3)
    pairs, table = pairs[pairs.sum(1) == 3], svd(WANTED)
    holdout = Holdout(seed_of(KEY), table, incidence(ragged(pairs), 200))
    assert sorted([*holdout.choosing, *holdout.reporting]) == list(range(len(pairs)))

    def compared(sets):
        return cj.compare_queries(KEY, table, sets, may_change="query").rows.set_index("method")

    # `rarity` counts the items of all sets.
    monkeypatch.delitem(comparison.KINDS, "rarity")
    rows = compared(ragged(pairs))
    assert rows["rank"].equals(compared(with_other_items(pairs, holdout.reporting))["rank"])
    assert not rows["rank"].equals(compared(with_other_items(pairs, holdout.choosing))["rank"])
    sets = pairs[holdout.reporting]
    each = []
    for held in (sets & (sets.cumsum(1) == n) for n in (1, 2, 3)):
        each.append(recalls((sets ^ held) @ table @ table.T, sets ^ held, held))
    assert rows["recall@20"]["mean"] == pytest.approx(np.mean(each), abs=2e-3)


@pytest.mark.parametrize(("last", "bold"), [(0.1, 2), (np.nan, 0)])
def test_no_figure_is_marked_as_the_best_while_one_is_withheld(last, bold):
    rows = pd.DataFrame({"method": ["mean", "unit", "ridge"], "changes": "query"})
    rows = rows.assign(**dict.fromkeys(comparison._FIGURES, (0.2, 0.3, last)))
    by_size = rows.assign(smallest=2, largest=9, sets=300)
    about = "mean", "svd", False, None, 1.0, "some sets", 0
    found = cj.QueryComparison(cj.QueryMethod(), rows, by_size, {}, *about)
    assert found.to_latex().count("textbf") == bold


@given(st.lists(st.integers(0, 40), min_size=5, max_size=20), st.integers(0, 4), st.booleans())
def test_a_tenth_of_each_set_is_held_out_and_with_times_the_last(sizes, fold, has_times):
    sizes = np.array([*sizes, *[2] * 30])
    sets = [np.arange(size) for size in sizes]
    whole = incidence(sets, 40, sets if has_times else None)
    kept, held = (own.toarray() > 0 for own in hold_out(0, whole, 0 if has_times else fold))
    np.testing.assert_array_equal(kept.astype(int) + held, whole.toarray() > 0)
    np.testing.assert_array_equal(held.sum(1), np.ceil(sizes / 10) * (sizes > 1))
    if has_times:
        np.testing.assert_array_equal(kept, np.arange(40) < kept.sum(1, keepdims=True))


def test_a_held_out_item_is_ranked_alone_by_its_best_query():
    table, queries = svd(KNOWN), np.float32(RNG.normal(size=(len(KNOWN), 2, 8)))
    scores = (queries @ table.T).max(1)
    rivals = np.where(KNOWN | WANTED, -np.inf, scores)
    ranks = (rivals[:, None] >= scores[..., None]).sum(-1)
    pairs = (sparse.csr_array(own, dtype=np.float32) for own in (KNOWN, WANTED))
    found = held_out_scores(queries, jax.numpy.asarray(table), *pairs)
    for own, gains in zip(found, (1, 1 / np.log2(ranks + 2)), strict=True):
        truth = (gains * (ranks < 20) * WANTED).sum(1) / WANTED.sum(1)
        assert np.abs(own - truth).mean() < 1e-4


@pytest.mark.parametrize("train", [svd, als])
def test_a_stand_in_scores_as_training_without_the_held_out_pairs(train):
    table, sets = train(KNOWN), incidence(ragged(KNOWN), 200)
    origin, (kept, held) = find_origin(table, sets), hold_out(0, sets, 0)
    assert origin.name == train.__name__
    marks = kept.toarray() > 0
    # The whitened mean draws most on memory, and standard scores ignore a table's scale.
    old, twin, truth = (
        stats.zscore(marks @ own @ np.linalg.pinv(own), 1)[held.toarray() > 0]
        for own in (table, origin.stand_in(kept), train(marks))
    )
    assert abs(twin.mean() - truth.mean()) < 0.15 * (old.mean() - truth.mean())


def test_a_table_of_other_users_is_independent_and_an_unknown_model_is_not():
    known = split(1200, 600)[0]
    sets = incidence(ragged(known[:600]), 600)
    assert find_origin(svd(known[600:], 24), sets).name == "independent"
    remembering = np.sign(svd(known[:600], 24))
    assert find_origin(remembering, sets).name == "unknown"
    recall, _, withheld = cj.held_out_recall(KEY, remembering, ragged(known[:600]))
    assert (np.isnan(recall), "trained on these sets" in withheld) == (True, True)


def test_axes_that_fit_the_sets_but_are_not_their_svd_have_no_known_origin():
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    circle = np.float32(np.column_stack([np.cos(angles), np.sin(angles)]))
    arcs = (np.arange(200)[:, None] + 6 * np.arange(9)) % 200
    assert find_origin(circle, incidence(list(arcs), 200)).name == "unknown"
    assert find_origin(svd(KNOWN)[:, :-1], incidence(ragged(KNOWN), 200)).name == "unknown"


@pytest.mark.long
def test_the_command_reports_what_its_files_score_and_applies_to_new_sets(tmp_path):
    table, name = svd(KNOWN), "item {}".format
    np.savez(source := tmp_path / "in.npz", table=table, ids=list(map(name, range(200))))
    sets = "--sets", write_log(tmp_path / "sets.csv", ragged(KNOWN), name)
    repeats = KNOWN & (np.arange(200) % 3 == 0)
    tests = "--test-sets", write_log(tmp_path / "tests.csv", ragged(WANTED | repeats), name)
    flags = "queries", source, *sets, "--may-change", "query"
    found = run_json(app, *flags, *tests, "--out", out := tmp_path / "out")
    rows = {row["method"]: row for row in found["rows"]}
    order = [int(own[1:]) for own in (out / "set_ids.txt").read_text().split()]
    queries = np.load(out / "query_vectors.npy")
    scores = (queries @ np.load(out / "item_vectors.npy").T)[np.argsort(order)]
    best = recalls(scores.reshape(len(KNOWN), -1, 200).max(1), KNOWN, WANTED)
    gains = best - (mean := recalls(KNOWN @ table @ table.T, KNOWN, WANTED))
    assert rows["mean"]["recall@20"] == pytest.approx(mean.mean(), abs=1e-3)
    assert rows[found["best"]]["gain"] == pytest.approx(gains.mean(), abs=1e-3)
    assert rows[found["best"]]["gain_stderr"] == pytest.approx(
        gains.std() / len(gains) ** 0.5, 0.05
    )
    assert sum(own["sets"] for own in found["by_size"] if own["method"] == "mean") == len(KNOWN)
    assert found["repeated_test_pairs"] == repeats.sum()
    assert f"already hold them: {repeats.sum():,}" in (out / "queries.html").read_text()
    np.testing.assert_array_equal(np.load(out / "item_vectors.npy"), table)

    # The test sets take no part in the choice.
    write_log(tests[1], ragged(np.roll(WANTED, 1, 1)), name)
    blind = run_json(app, *flags, *tests)
    assert [row["settings"] for row in blind["rows"]] == [row["settings"] for row in found["rows"]]
    assert blind["winner"] == found["winner"]

    again = "--apply", out / "method.safetensors", "--out", tmp_path / "again"
    run(app, "queries", source, *sets, *again)
    np.testing.assert_allclose(np.load(tmp_path / "again/query_vectors.npy"), queries, atol=1e-6)


@pytest.mark.parametrize("origin", ["unknown", "svd"])
def test_a_withheld_gain_leaves_no_recall_behind(origin, tmp_path):
    """The SVD's sets are too few to tell a large gain."""
    noise = np.random.default_rng(0).lognormal(0, 0.5, (200, 1))
    np.save(source := tmp_path / "in.npy", svd(KNOWN) * (1 if origin == "svd" else noise))
    flags = "queries", source, "--sets", write_log(tmp_path / "sets.csv", ragged(KNOWN))
    found = run_json(app, *flags, "--may-change", "query")
    assert (found["origin"], found["best"] == "mean") == (origin, False)
    assert "cannot be told" in found["verdict"]
    assert "--test-sets" in found["verdict"]
    for row in found["rows"] + found["by_size"]:
        if origin == "unknown" or row["method"] == found["best"]:
            assert {row[n] for n in ("recall@20", "ndcg@20", "stderr", "gain", "ndcg_gain")} == {
                None
            }
    shown = run(app, *flags, "--may-change", "query", "--out", tmp_path).stdout
    row = next(line for line in shown.splitlines() if line.split()[:1] == [found["best"]])
    assert "0." not in row
    assert ("Rank by Recall@20" if origin == "unknown" else "withheld") in (
        tmp_path / "queries.html"
    ).read_text()


def test_a_winner_that_loses_on_the_test_sets_is_set_aside(tmp_path):
    np.save(source := tmp_path / "in.npy", table := svd(KNOWN))
    rows = (f"u{user},{item},5,1\n" for user, item in np.argwhere(KNOWN))
    (sets := tmp_path / "sets.csv").write_text("user,item,grade,when\n" + "".join(rows))
    # The mean finds all of these. They have neither ratings nor times.
    liked = np.argsort(np.where(KNOWN, np.inf, -(KNOWN @ table @ table.T)))[:, 10:19]
    flags = "--sets", sets, "--test-sets", write_log(tmp_path / "tests.csv", liked)
    flags += "--rating-column", "grade", "--min-rating", 4, "--time-column", "when"
    found = run_json(app, "queries", source, *flags, "--may-change", "query", "--out", tmp_path)
    assert found["verdict"].startswith(f"Keep the plain mean: {found['winner']!r} won")
    assert (found["best"], found["changes"]) == ("mean", "nothing")
    assert cj.load_query_method(tmp_path / "method.safetensors").name == "mean"
    order = [int(own[1:]) for own in (tmp_path / "set_ids.txt").read_text().split()]
    means = KNOWN @ table / KNOWN.sum(1, keepdims=True)
    np.testing.assert_allclose(np.load(tmp_path / "query_vectors.npy"), means[order], atol=1e-5)


def test_applying_says_what_it_read_and_leaves_only_files_that_fit(tmp_path):
    np.save(source := tmp_path / "in.npy", TABLE)
    cj.save_query_method(cj.QueryMethod("unit"), saved := tmp_path / "saved")
    sets = "--sets", write_log(tmp_path / "sets.csv", [[1, 2, 99], [3]]), "--skip-unknown"
    flags = "queries", source, *sets, "--out", tmp_path, "--overwrite", "--apply"
    (ids := tmp_path / "item_ids.txt").write_text("mine\n")
    assert "may be your own" in refusal(app, *flags, saved)
    assert ids.read_text() == "mine\n"
    ids.unlink()
    cj.save_query_method(cj.QueryMethod(), old := tmp_path / "method.safetensors")
    shown = run(app, *flags, old).stdout
    assert ("Read sets.csv: 4 rows" in shown, "1 (unknown item)" in shown) == (True, True)
    assert old.exists()
    (page := tmp_path / "queries.html").touch()
    # The ids of an earlier result give way to those of a grown table.
    np.save(source, np.vstack([TABLE, TABLE]))
    run(app, *flags, saved)
    assert (old.exists(), page.exists(), len(ids.read_text().split())) == (False, False, 120)


@pytest.mark.parametrize(
    "name", ["rarity", "repaired", pytest.param("tuned", marks=pytest.mark.long)]
)
def test_a_saved_method_follows_its_items_by_id_and_takes_new_ones(name, tmp_path):
    table, sets, ids = svd(KNOWN), ragged(KNOWN), [f"i{n}" for n in range(200)]
    method = cj.query_method(KEY, table, sets, name)
    cj.save_query_method(method, path := tmp_path / "saved", ids=ids)
    grown = np.vstack([table, table[:1]])
    loaded = cj.load_query_method(path, ids=["new", *ids[::-1]])
    np.testing.assert_allclose(
        loaded.item_vectors(grown[::-1])[::-1], method.item_vectors(grown), atol=1e-5
    )
    np.testing.assert_allclose(
        loaded.query_vectors(grown[::-1], [[0, 200, 199]]),
        method.query_vectors(grown, [[200, 0, 1]]),
        atol=1e-4,
    )
    if name != "repaired":
        with pytest.raises(cj.InputError, match="only 0 of the 200 ids"):
            cj.load_query_method(path, ids=list(map(str, range(200))))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(cj.InputError, match="cut or damaged"):
        cj.load_query_method(path)


@pytest.mark.parametrize("name", ["rarity", "ridge", "repaired", "learned", "tuned"])
def test_a_method_of_format_version_1_gives_what_it_gave(name, tmp_path):
    folder = Path(__file__).parent / "saved"
    results = np.load(folder / "version-1.results.npz")
    stored = cj.load_query_method(folder / f"version-1.{name}.safetensors")
    cj.save_query_method(stored, tmp_path / "again")
    for method in (stored, cj.load_query_method(tmp_path / "again")):
        queries = method.query_vectors(table := results["table"], [[0, 5, 23], [7]])
        np.testing.assert_allclose(queries, results[f"{name}_queries"], atol=1e-5)
        np.testing.assert_allclose(method.item_vectors(table), results[f"{name}_items"], atol=1e-5)


@pytest.mark.long
def test_the_printed_gain_holds_on_pairs_that_nothing_saw():
    known, wanted = split(6000, 600)
    table = svd(known, 32)
    found = cj.compare_queries(KEY, table, ragged(known))
    scores = found.method.query_vectors(table, ragged(known)) @ found.method.item_vectors(table).T
    plain = recalls(known @ table @ table.T, known, wanted)
    gain = np.mean(recalls(scores, known, wanted) - plain)
    assert gain > 0.01
    assert found.rows.set_index("method")["gain"][found.method.name] == pytest.approx(
        gain, abs=0.01
    )


@pytest.mark.long
def test_corrections_find_what_the_table_lacks():
    table, sets = np.float32(np.random.default_rng(0).normal(size=(200, 8))), ragged(KNOWN)
    found = cj.compare_queries(KEY, table, sets)
    assert (found.origin, found.method.name) == ("independent", "tuned")
    scores = found.method.query_vectors(table, sets) @ found.method.item_vectors(table).T
    popular = np.broadcast_to(KNOWN.sum(0), KNOWN.shape)
    assert recalls(scores, KNOWN, WANTED).mean() > recalls(popular, KNOWN, WANTED).mean()


@pytest.mark.long
def test_recency_wins_where_tastes_drift():
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    table = np.column_stack([np.cos(angles), np.sin(angles)])
    sets = np.random.default_rng(0).integers(0, 100, (200, 1)) + 6 * np.arange(10)
    earlier, last = sets[:, :-1], sets[:, -1:]
    given = {"times": [np.arange(9)] * 200, "test_sets": list(last), "may_change": "query"}
    found = cj.compare_queries(KEY, table, list(earlier), **given)
    recall = found.rows.set_index("method")["recall@20"]
    assert (recall["mean"], found.method.settings["recency"] > 0) == (0, True)
    assert recall[found.method.name] > 0.9
    weights = np.arange(9, 0, -1.0) ** -found.settings["recency"]["recency"]
    scores = np.einsum("n,snd,id->si", weights, table[earlier], table)
    np.put_along_axis(scores, earlier, -np.inf, 1)
    assert recall["recency"] == (np.argsort(-scores)[:, :20] == last).any(1).mean()


def test_bad_input_gets_a_count_and_no_input_is_replaced(tmp_path):
    np.save(source := tmp_path / "item_vectors.npy", TABLE)
    pairs = write_log(tmp_path / "pairs.csv", [[n, n + 1] for n in range(40)])
    single = write_log(tmp_path / "single.csv", [[n] for n in range(40)])
    far = write_log(tmp_path / "far.csv", [[n, 100, 101] for n in range(40)])
    for flags, cause in [
        ((single,), "only 0 of the 40 sets"),
        ((far,), "80 of the 120 rows"),
        ((far, "--skip-unknown"), "too many to leave out"),
        ((pairs, "--test-sets", single), "not 0. 40 of the 40 pairs of --test-sets are also"),
        ((pairs, "--out", tmp_path, "--overwrite"), "would replace an input"),
        ((pairs, "--apply", pairs, "--out", tmp_path / "new"), "no saved query method"),
    ]:
        assert cause in refusal(app, "queries", source, "--sets", *flags)
    np.testing.assert_array_equal(np.load(source), TABLE)


@pytest.mark.long
def test_an_audit_of_sets_gives_overall_figures_and_names_the_next_step(tmp_path, monkeypatch):
    # The table never saw these pairs, but has too few rare items to show it.
    monkeypatch.setattr(folds, "find_origin", lambda rows, _: Origin("independent", lambda _: rows))
    table, sets = svd(WANTED), [own[:5] for own in ragged(KNOWN) if len(own) >= 5]
    np.save(source := tmp_path / "in.npy", table)
    flags = "audit", source, "--sets", write_log(tmp_path / "sets.csv", sets), "--trials", 20
    found = run_json(app, *flags)["overall"]
    marks = incidence(sets, 200).toarray() > 0
    best = np.argsort(-(marks @ table @ table.T))[:, :5]
    assert found["precision"] == pytest.approx(np.take_along_axis(marks, best, 1).mean(), abs=0.005)
    each = [
        recalls((marks ^ held) @ table @ table.T, marks ^ held, held).mean()
        for held in (np.eye(200, dtype=bool)[np.array(sets)[:, n]] for n in range(5))
    ]
    assert abs(found["recall@20"] - np.mean(each)) < 3 * found["recall_stderr"]
    lines = run(app, *flags).stdout.splitlines()
    assert "consistency queries" in lines[-1]
