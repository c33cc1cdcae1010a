"""Small inputs, and what a user of a release did with them."""

import numpy as np

import protomf_jax as pm

SIZES = "dim = 6\nuser_prototypes = 4\nitem_prototypes = 3\nanchors = 5\nepochs = 3\n"
DATA = "log.csv --config sizes.toml --item-file items.csv --group-by country --under BR --over US"
RUNS = {
    "protomf": "--k-item 2 --inclusion 1 --user-file users.csv --user-group-by country",
    "u-protomf": "--model u-protomf --consistency 0.2 --time-column none",
    "i-protomf": "--model i-protomf --catalogue sampled --split random:0.2",
    "acf": "--model acf --zero-sum 0.1",
    "mf": "--model mf --refit",
}
UNFINISHED = {"whole": "--model mf", "sampled": "--catalogue sampled"}
HISTORY = ["i3", "i9", "i20"]

# Each prints JSON. They run in order, in a folder with the inputs and the stored files.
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
    "consistency audit table.npy --k 2,5 --trials 20 --diagnose --out audit",
    "consistency audit runs/mf --sets log.csv --trials 20",
    "consistency repair table.npy --k 5 --using center,whiten --out better.npy",
    "consistency repair table.npy --apply repair/repaired.repair.safetensors --out again.npy",
    "consistency simulate --items 1e3 --dim 8 --k 2,5 --trials 20",
    "consistency plan --target 0.9 --items 1e3 --k 3 --method formula",
]


def write_inputs(folder):
    """From arithmetic alone, since a library's random draws may change."""
    places = ["US", "US", "GB", "BR"]
    pairs = [(u, (u * 7 + n * n * (1 + u % 3)) % 130) for u in range(48) for n in range(4 + u % 9)]
    files = {
        "log.csv": ["user,item,time", *(f"u{u},i{i},{t}" for t, (u, i) in enumerate(pairs))],
        "items.csv": ["item,title,country", *(f"i{i},Né {i},{places[i % 4]}" for i in range(130))],
        "users.csv": ["user,country", *(f"u{u},{places[u % 4]}" for u in range(48))],
        "sizes.toml": [SIZES],
        "grid.toml": ['data = "log.csv"', SIZES, "learning_rate = [0.01, 0.04]"],
    }
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines) + "\n", "utf-8")
    cells = np.arange(1200.0).reshape(150, 8)
    np.save(folder / "table.npy", np.float32(np.sin(cells**2) * np.arange(1, 9) + 2))


def served(folder):
    """What a stored run gives a program."""
    model = pm.Recommender.load(folder)
    run = model.run
    users, items = run.vectors()
    own = pm.encode(run.config.trainer().model, run.params, run.config.hyperparameters())
    return {
        "scores": (users[:3] @ items[:5].T).tolist(),
        "items": items[:2].tolist(),
        "encoded": np.asarray(own[0].vectors[0]).tolist(),
        "listed": model.recommend("u1", top=3)["score"].tolist(),
        "folded": model.recommend(history=HISTORY, top=3)["score"].tolist(),
        "explained": np.sort(model.explain("u1", "i3").rows["contribution"]).tolist(),
        "figures": {} if run.is_refitted else run.evaluate().figures(),
    }
