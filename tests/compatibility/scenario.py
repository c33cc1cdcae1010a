"""Small inputs, and what a user of a release did with them."""

import jax
import numpy as np

import protomf_jax as pm

SIZES = "dim = 6\nuser_prototypes = 4\nitem_prototypes = 3\nanchors = 5\nepochs = 3\n"
DESCRIBED = "--item-file items.csv --group-by country --under BR --over US"
DATA = f"log.csv --config sizes.toml {DESCRIBED}"
# What the latest release stored. `d4777bd` holds a run of each model with a table of users.
RUNS = {
    "history": f"tied.csv --config sizes.toml {DESCRIBED} --k-item 2 --split time:100",
    "popularity": "small.csv --model popularity",
    "knn": "small.csv --model knn --config knn.toml",
    "ease": f"small.csv --model ease {DESCRIBED} --inclusion 0.5",
    "als": "small.csv --model als --dim 3 --config als.toml",
}
UNFINISHED = {
    "d4777bd/unfinished/whole": f"{DATA} --model mf",
    "d4777bd/unfinished/sampled": f"{DATA} --catalogue sampled",
    "5bb8a98/unfinished/sampled": "tied.csv --config sizes.toml",
    "5bb8a98/unfinished/whole": "tied.csv --config sizes.toml --catalogue whole --split time:100",
}
GRIDS = {"d4777bd": "grid.toml", "5bb8a98": "histories.toml"}
HISTORY = ["i3", "i9", "i20"]

# Each prints JSON. They run in a folder with the inputs and the files that `d4777bd` stored.
COMMANDS = [
    f"protomf train {DATA} --inclusion 1 --out new",
    "protomf evaluate runs/protomf --cutoffs 5,20",
    "protomf evaluate export",
    "protomf export runs/acf --out exported",
    "protomf recommend runs/protomf --user u1 --top 3",
    "protomf recommend runs/mf --out lists.csv --exclude log.csv",
    "protomf explain runs/protomf --user u1 --item i3",
    "protomf report runs/protomf --out page.html",
    "protomf frontier runs/protomf --inclusion 0,1 --out frontier",
    "protomf compare runs/protomf runs/acf",
    "protomf sweep grid.toml --out sweep",
    "protomf update runs/protomf later.csv --out updated",
    "protomf recommend runs/mf --history i3,i9",
    "consistency audit table.npy --k 2,5 --trials 20 --diagnose --out audit",
    "consistency audit runs/mf --sets log.csv --trials 20",
    "consistency repair table.npy --k 5 --using center,whiten --out better.npy",
    "consistency repair table.npy --apply repair/repaired.repair.safetensors --out again.npy",
    "consistency queries runs/mf --sets log.csv",
    "consistency simulate --items 1e3 --dim 8 --k 2,5 --trials 20",
    "consistency plan --target 0.9 --items 1e3 --k 3 --method formula",
]


def write_inputs(folder):
    """From arithmetic alone, since a library's random draws may change."""
    places = ["US", "US", "GB", "BR"]
    pairs = [(u, (u * 7 + n * n * (1 + u % 3)) % 130) for u in range(48) for n in range(4 + u % 9)]
    # Users are active side by side, and three events in a row share a time.
    tied = [(u, i, t // 3 * 37 % 125) for t, (u, i) in enumerate(pairs)]
    files = {
        "log.csv": ["user,item,time", *(f"u{u},i{i},{t}" for t, (u, i) in enumerate(pairs))],
        "tied.csv": ["user,item,time", *(f"u{u},i{i},{t}" for u, i, t in tied)],
        "small.csv": ["user,item,time", *(f"u{u},i{i % 30},{t}" for u, i, t in tied)],
        "later.csv": ["user,item,time", "u1,i3,900", "u48,i3,901", "u48,i9,902"],
        "items.csv": ["item,title,country", *(f"i{i},Né {i},{places[i % 4]}" for i in range(130))],
        "users.csv": ["user,country", *(f"u{u},{places[u % 4]}" for u in range(48))],
        "sizes.toml": [SIZES],
        "grid.toml": ['data = "log.csv"', SIZES, "learning_rate = [0.01, 0.04]"],
        "histories.toml": ['data = "tied.csv"', SIZES, "[[case]]", 'users = "history"', "[[case]]"],
        "knn.toml": ["neighbors = 5"],
        "als.toml": ["ridge = 1", "confidence = 5", "recency = 0.5"],
    }
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines) + "\n", "utf-8")
    cells = np.arange(1200.0).reshape(150, 8)
    np.save(folder / "table.npy", np.float32(np.sin(cells**2) * np.arange(1, 9) + 2))


def served(run, serving=None):
    """What a stored run gives a program."""
    model, (users, items) = pm.Recommender(serving or run), run.vectors()
    earlier = run.model().scores(np.arange(3), run.split.history("validation")[:3])
    results = {
        "scores": users[:3] @ items[:5].T,
        "validation_scores": earlier[:, :5],
        "items": items[:2],
        "listed": model.recommend("u1", top=3)["score"],
        "explained": np.sort(model.explain("u1", "i3").rows["contribution"]),
    }
    if not run.is_imported:
        results["folded"] = model.recommend(history=HISTORY, top=3)["score"]
        if not run.config.is_baseline and run.config.users == "table":
            towers, hyper = run.config.trainer().model, run.config.hyperparameters()
            results["encoded"] = pm.encode(towers, run.params, hyper)[0].vectors[0]
    figures = {} if run.is_refitted else run.evaluate().figures()
    return {n: np.asarray(value).tolist() for n, value in results.items()} | {"figures": figures}


def fingerprints(state):
    """For each array of a training state, by its path, a sum that also depends on the order."""
    return {
        jax.tree_util.keystr(path): float(np.ravel(leaf) @ np.cos(np.arange(np.size(leaf))))
        for path, leaf in jax.tree.leaves_with_path(state)
    }
