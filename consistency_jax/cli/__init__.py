"""The `consistency` command. JAX is imported only once a command runs."""

from ..common.cli.commands import command, new_app
from .audit import audit
from .queries import queries
from .repair import repair
from .simulate import plan, simulate

app = new_app("Does the average of k item embeddings still retrieve those k items?")
command(app, audit, "consistency audit items.npy --k 2:50 --tolerance 0.005 --out audit")
command(app, queries, "consistency queries items.npy --sets plays.csv --out best")
command(app, repair, "consistency repair items.npy --sets plays.csv --out repaired.npy")
command(app, simulate, "consistency simulate --distribution normal --items 1e6 --dim 128")
command(app, plan, "consistency plan --target 0.9 --items 1e6 --k 10")
