"""The `protomf` command. JAX is imported only once a command runs."""

from consistency_jax.cli.running import command, new_app

from .compare import compare
from .saved import evaluate, export
from .sweep import sweep
from .train import train

app = new_app("Train prototype recommenders, and see how they serve each group of items.")
command(app, train)
command(app, evaluate)
command(app, export)
command(app, sweep)
command(app, compare)
