"""Every public result prints briefly, shows in a notebook, and becomes a frame or a plot."""

import dataclasses
import inspect
import re
import subprocess
import sys
import typing
from xml.etree import ElementTree

import flax.linen as nn
import jax
import jax.numpy as jnp
import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from rich.cells import cell_len
from scipy import stats

import consistency_jax as cj
import protomf_jax as pm
from consistency_jax.common import views
from consistency_jax.common.grids import shortened
from consistency_jax.common.margins import figure

PACKAGES = {"consistency_jax": cj, "protomf_jax": pm}
# What a user writes to ask for work. Every other class is a result.
REQUESTS = {
    "TrainConfig",
    "InclusionSettings",
    "Hyperparameters",
    "Grid",
    "Trainer",
    "Family",
    "Checkpoints",
}
ODD = ("<script>a & b</script>", r"$\frac$ 50%_", "日本の伝統音楽" * 9, "W" * 200, "two\nlines")
KEY = jax.random.key(0)


def is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] in PACKAGES


def named_in(hint, module):
    if isinstance(hint, typing.ForwardRef):
        hint = hint.__forward_arg__
    if isinstance(hint, str):
        return [getattr(module, name, None) for name in re.findall(r"\w+", hint)]
    return [hint, *(own for part in typing.get_args(hint) for own in named_in(part, module))]


def public_results():
    """The public classes, and whatever public functions and methods return, to any depth."""
    pending = [getattr(package, name) for package in PACKAGES.values() for name in package.__all__]
    classes = set()
    while pending:
        if not is_ours(value := pending.pop()):
            continue
        if inspect.isclass(value) and value not in classes:
            classes.add(value)
            members = (own for name, own in inspect.getmembers(value) if not name.startswith("_"))
            pending += [getattr(own, "fget", own) for own in members]
        elif inspect.isroutine(value := inspect.unwrap(value)):
            pending += named_in(value.__annotations__.get("return"), inspect.getmodule(value))
    return {
        own
        for own in classes
        if not issubclass(own, Exception | nn.Module) and not getattr(own, "_is_protocol", False)
        if own.__name__ not in REQUESTS
    }


def assert_fits_a_screen(result):
    lines = repr(result).splitlines()
    assert lines[0].startswith(type(result).__name__)
    assert len(lines) <= 40 and max(map(cell_len, lines)) <= 100


def assert_shows(result):
    assert_fits_a_screen(result)
    # `repr` falls back on the shapes of the parts, and would hide a broken view.
    assert views.view(result).findings[0][:20] in repr(result).replace("\n", " ")
    assert not re.search(r"\bnan\b|-0\.?0*[% ]", repr(result))
    shown = ElementTree.fromstring(result._repr_html_())
    assert not list(shown.iter("script")) and len(result._repr_html_()) < 200_000
    assert isinstance(result.to_frame(), pd.DataFrame)
    if hasattr(result, "plot"):
        figure = Figure(figsize=(3, 2))
        left, right = figure.subplots(1, 2)
        assert result.plot(ax=right) is right and right.has_data() and not left.has_data()
        assert tuple(figure.get_size_inches()) == (3, 2)
    if hasattr(result, "to_latex"):
        assert not re.search(r"(?<!\\)[%_<]|±", result.to_latex())


@pytest.fixture(scope="module")
def data():
    plain = pm.synthetic_dataset(users=300, items=400)

    def grouped(ids):
        names = [f"{ODD[n % 5]} {n}" for n in range(200)]
        labels = {own: [names[n % 200 if n % 2 else n % 8]] for n, own in enumerate(ids)}
        return pm.Groups.from_labels(ids, labels)

    groups, pairs = grouped(plain.interactions.item_ids), plain.interactions
    return dataclasses.replace(
        plain,
        groups=groups.compared(under=groups.names[:30], over=groups.names[-1:]),
        user_groups=grouped(pairs.user_ids),
        titles=(ODD * 80)[: len(pairs.item_ids)],
    )


@pytest.fixture(scope="module")
def runs(data):
    rng, (users, items) = np.random.default_rng(0), data.interactions.matrix.shape
    return [
        pm.Run.from_vectors(rng.normal(size=(users, 4)), rng.normal(size=(items, 4)), data)
        for _ in range(2)
    ]


def test_every_public_result_has_the_views():
    found = public_results()
    assert {"Estimate", "Evaluation", "Explanation", "MeanRecall"} <= {c.__name__ for c in found}
    lacking = [
        own.__name__
        for own in found
        if own.__repr__.__module__ != "consistency_jax.common.results"
        or not (hasattr(own, "_repr_html_") and hasattr(own, "to_frame"))
    ]
    assert not lacking, "Inherit from `Result`, or decorate a named tuple with `acts_as(Result)`."


def test_data_and_evaluations_of_200_oddly_named_groups_show(data, runs):
    own, other = (run.evaluate() for run in runs)
    both = pm.Comparison.from_arms({ODD[1]: {0: own}, ODD[2]: {0: other}})
    alone = pm.Comparison.from_arms({"alone": {0: own}})
    split = runs[0].split
    for result in (data, data.groups, data.interactions, split, own, own.full, both, alone):
        assert_shows(result)
    assert_fits_a_screen(runs[0])
    assert both.to_latex() == pm.format_comparison({ODD[1]: {0: own}, ODD[2]: {0: other}}, "latex")
    pairs = split.to_frame().query("part == 'test'")
    users, items = split.test.nonzero()
    expected = {(split.user_ids[u], split.item_ids[i]) for u, i in zip(users, items, strict=True)}
    assert set(zip(pairs["user"], pairs["item"], strict=True)) == expected


def test_the_exposure_chart_draws_ratios_with_their_intervals(runs):
    found = runs[0].evaluate()
    axes, under = found.plot(ax=Figure().subplots()), found.pooled["under"]
    row = [own.get_text() for own in axes.get_yticklabels()].index("All under-represented")
    dot, _, (line,) = axes.containers[row]
    assert dot.get_xdata()[0] == pytest.approx(under.exposure / under.demand)
    reach = stats.t.ppf(0.975, 10 * found.full.users - 1) * under.exposure_stderr
    ends = (under.exposure + np.array([-reach, reach])) / under.demand
    np.testing.assert_allclose(line.get_segments()[0][:, 0], ends)
    assert axes.get_xlim()[0] < 0 and axes.get_xlim()[1] > ends[1]
    assert found.to_frame().query("kind == 'group'")["group"].size == len(found.groups)


def test_traced_batched_and_abstract_results_print():
    seen = []

    def estimate(samples):
        found = cj.Estimate.of_samples(samples)
        seen.extend([repr(found), found._repr_html_(), repr(cj.Neighbors(samples, samples))])
        with pytest.raises(cj.InputError, match="being traced"):
            found.to_frame()
        return found

    samples = np.random.default_rng(0).random((50, 3, 5), np.float32)
    batched = jax.jit(jax.vmap(estimate))(samples)
    assert all("traced float32[3" in text for text in seen)
    assert_shows(batched)
    row = batched.to_frame().query("index_0 == 7 and index_1 == 2")
    assert row["value"].item() == pytest.approx(samples[7, 2].mean())
    reach = stats.t.ppf(0.975, 4) * stats.sem(samples[0, 0])
    assert f"{samples[0, 0].mean():.4f} ± {reach:.4f}" in repr(batched)
    laws = jax.tree.map(lambda x: np.full(4, x), (cj.normal(),))
    for result in (
        cj.Sweep(laws, *np.ones((3, 4, 2)), batched),
        jax.eval_shape(lambda: batched),
        jax.tree.map(lambda _: object(), batched),
        jax.tree.map(lambda _: None, batched),
    ):
        assert_fits_a_screen(result)


def test_named_tuples_stay_tuples_and_pytrees():
    scores, indices = found = cj.Neighbors(
        np.arange(12.0).reshape(2, 2, 3), np.ones((2, 2, 3), int)
    )
    assert jax.tree.leaves(found) == [scores, indices] and type(found._replace()) is cj.Neighbors
    assert found.to_frame().iloc[7].tolist() == [1, 0, 2, 1, 7]
    assert pm.interval([1.0, 1.0]) == (1.0, 0.0)
    assert_shows(found)


def test_a_plot_without_axes_makes_a_figure_and_a_frame_is_a_copy():
    from matplotlib import pyplot

    mpl.use("agg")
    causes = pd.DataFrame({"cause": ["mean"], "loss": [0.1], "stderr": [0.01], "share": [1.0]})
    none = pd.DataFrame(columns=["consistency"])
    found = cj.Diagnosis(2, 9, False, 0.5, 0.1, 0.6, 0.1, causes, "mean", none, none)
    axes = found.plot()
    assert axes.figure is pyplot.gcf()
    pyplot.close(axes.figure)
    copy = found.to_frame()
    copy.loc[0, "loss"] = 7
    assert causes["loss"][0] == 0.1


@given(st.floats(-1, 1), st.sampled_from([".0%", "+.1%", ".3f", "+.2f"]))
def test_no_zero_has_a_minus_sign(value, style):
    text = figure(value, None, style)
    assert text.startswith("-") == (float(text.rstrip("%")) < 0)


@given(st.text("aW 日\n\u0301", max_size=60), st.integers(6, 40))
def test_a_shortened_name_fits(name, most):
    assert cell_len(short := shortened(name, most)) <= most and short.isprintable()


@pytest.mark.long
def test_the_core_loads_no_library_of_tables_or_plots():
    code = (
        "import sys, consistency_jax as c, protomf_jax as p; c.consistency, c.sweep, p.Trainer;"
        "assert not {'pandas', 'matplotlib', 'jinja2'} & set(sys.modules); repr(c.normal());"
        "assert 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.long
def test_the_results_of_an_audit_show():
    rng = np.random.default_rng(0)
    table = rng.normal(1, size=(200, 8)).astype(np.float32)
    table[:20] = 0
    sets = [rng.choice(200, size, replace=False) for size in rng.integers(2, 40, 60)]
    audit = cj.audit(KEY, table, trials=20)
    compared = cj.compare_queries(KEY, table, sets, may_change="query")
    repaired = cj.find_repair(KEY, table, 5, keep=0.1, using=["center"])
    groups = {f"{ODD[n % 5]} {n}": range(n, min(n + 9, 200)) for n in range(200)}
    for result in (
        *(audit, audit.estimate, audit.odd_rows, compared, compared.method),
        *(repaired, repaired.repair, cj.held_out_recall(KEY, table, sets)),
        cj.audit_sets(KEY, table, sets, trials=20),
        cj.diagnose(KEY, table, trials=50, groups=groups),
        cj.simulate(KEY, cj.normal(), items=[99, 999], dim=8, k=range(2, 30), method="formula"),
        cj.plan(KEY, cj.normal(), 0.9, items=1000, k=5, method="formula"),
        cj.Embeddings(table, ODD * 40),
        *(cj.normal(), cj.normal().moments(), cj.score_moments(cj.normal(), dim=8, k=3)),
    ):
        assert_shows(result)


@pytest.mark.long
def test_the_results_of_training_show(data, runs, tmp_path):
    model = pm.Recommender.fit(data, model="ease", inclusion=0.5)
    user, item = data.interactions.user_ids[0], data.interactions.item_ids[0]
    training, trainer = pm.TrainingData.from_split(model.run.split), pm.TrainConfig(dim=4)
    state = jax.eval_shape(trainer.for_split(model.run.split).trainer().init, KEY, training)
    grid = pm.Grid.from_cases(
        {"model": "mf", "dim": 4, "epochs": 1, "l2": [0.0, 0.1]}, seeds=[0, 1]
    )
    swept = pm.run_sweep(data, grid, tmp_path, keep_runs=False)
    for result in (
        *(model, model.run, model.run.inclusion, model.run.model(), model.run.plain_model()),
        *(model.explain(user, item), runs[0].rankings(), *runs[0].encodings()),
        *(training, state, jax.tree.map(jnp.zeros_like, state.params), swept),
        pm.frontier([model.run], [1]),
    ):
        assert_shows(result)
    best = swept.table.query("setting == @swept.ranking.setting[0]")[grid.select]
    reach = stats.t.ppf(0.975, 1) * best.sem()
    assert rf"\textbf{{{best.mean():.4f} $\pm$ {reach:.4f}}}" in swept.to_latex()
