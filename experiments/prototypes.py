"""Do the prototypes have themes, and can they steer? python -m experiments.prototypes DATA."""

import functools
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from scipy import sparse

import protomf_jax as pm
from protomf_jax.evaluation.lists import Request
from protomf_jax.report.atlas import map_places
from protomf_jax.serving.explanations import Explainer
from protomf_jax.serving.steering import LESS, MORE, steer
from protomf_jax.serving.terms import typical_matrix

from . import datasets
from .accuracy import DEFAULT, DENSE, MODELS
from .drawing import panels, save
from .kept_runs import WORK, kept_runs
from .records import RESULTS, write_table

OWNING_SHARE = 0.7
_FIGURE = Path(__file__).parents[1] / "docs/figures/prototypes.png"
_DRAWN = {
    "BR": "Brazil",
    "DE": "Germany",
    "PL": "Poland",
    "FI": "Finland",
    "SE": "Sweden",
    "KR": "Korea",
    "JP": "Japan",
}
_REASONS, _USERS, _STEERED = 3, 200, 20


def main(data: Path, name: str = "ml-1m", out: Path = RESULTS, work: Path = WORK) -> None:
    dataset, rows = datasets.load(name, data), []
    for label in (DEFAULT, DENSE):
        runs = kept_runs(work / name / label, dataset, **MODELS[label])
        if (name, label) == ("lfm-countries", DEFAULT):
            draw_map(runs[0], _FIGURE)
        found = pd.DataFrame(map(_figures, runs))
        pairs = itertools.pairwise(map(typical_items, [*runs, runs[0]]))
        found["shared with another seed"] = [(a @ b.T).max(1).mean() for a, b in pairs]
        rows += [{"model": label, "figure": n, **pm.interval(found[n])._asdict()} for n in found]
    write_table(out / f"prototypes-{name}.csv", table := pd.DataFrame(rows))
    print(table.round(4).to_string(index=False))


def draw_map(run: pm.Run, path: Path) -> None:
    """The prototypes, coloured by the small country that owns them."""
    assert run.groups is not None
    figure, ((axes,),) = panels(1, 1, (7.0, 3.8))
    places, shares = (
        np.asarray(map_places(Explainer(run).positions())),
        group_shares(run, run.groups),
    )
    axes.scatter(*places.T, s=5, color="#c9cfd4")
    for country, name in _DRAWN.items():
        own = places[shares[:, run.groups.names.index(country)] >= OWNING_SHARE]
        axes.scatter(*own.T, s=12, label=f"{name} ({len(own)})")
    axes.legend(title="Prototypes of", loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    axes.set_axis_off()
    save(figure, path)


def typical_items(run: pm.Run) -> sparse.csr_array:
    """The items' prototypes × items, with 1 for the 20 most typical."""
    terms = Explainer(run).terms
    assert terms is not None
    lists = [own for own, kind in zip(terms.typical, terms.kinds, strict=True) if "item" in kind]
    return typical_matrix(lists, len(run.split.item_ids)) * 1.0


def group_shares(run: pm.Run, groups: pm.Groups) -> np.ndarray:
    """Prototypes × groups: shares of 20 typical items. A smaller prototype cannot reach 1."""
    return (typical_items(run) @ groups.membership).toarray() / 20


def at_test(run: pm.Run, users: np.ndarray) -> Request:
    """These users' lists, as evaluation makes them."""
    histories = run.split.history()[users]
    return Request(run.model(), users, histories, histories, 10).embedded()


def _figures(run: pm.Run) -> dict[str, float]:
    explainer, rng = Explainer(run), np.random.default_rng(0)
    terms = explainer.terms
    assert run.groups is not None and terms is not None
    shares = group_shares(run, run.groups)
    request = at_test(run, rng.permutation(len(run.split.user_ids))[:_USERS])
    lists = request.lists()[1]
    sizes = [
        np.sort(np.abs(terms.of_pair(user, item)[1]["contribution"]))[::-1]
        for user, item in zip(request.model.users, lists[:, 0], strict=True)  # type: ignore[attr-defined]
    ]
    figures = {
        "purity": shares.max(1).mean(),
        "groups that own one": (shares >= OWNING_SHARE).any(0).sum(),
        "share of three terms": np.mean([own[:_REASONS].sum() / own.sum() for own in sizes]),
    }
    if not sparse.issparse(terms.weights):
        return figures

    def steered(request: Request, prototype: int, strength: float) -> list[float]:
        """The prototype's share of the lists before and after, and the share that stays."""
        wishes = explainer.wishes({prototype: abs(strength)}, 0, int(np.sign(strength)))
        adjust = functools.partial(steer, wishes=wishes, top=10)
        old, new = request.lists()[1], request._replace(adjust=adjust).lists()[1]
        has = wishes[0].weights > 0
        return [has[old].mean(), has[new].mean(), (old[..., None] == new[:, None]).any(2).mean()]

    sized = np.flatnonzero(terms.weights.sum(0))
    _, more, stays = np.mean([steered(request, p, MORE) for p in rng.choice(sized, _STEERED)], 0)
    # Each user's own leading prototype is the hardest to remove.
    leading = terms.weights[lists[:_STEERED, 0]].argmax(1)
    lowered = [steered(request.rows([n]), int(p), -LESS) for n, p in enumerate(leading)]
    before, after, _ = np.mean(lowered, 0)
    figures |= {"more of: has it": more, "more of: stays": stays}
    return figures | {"less of: before": before, "less of: after": after}


if __name__ == "__main__":
    typer.run(main)
