"""The `protomf` command. JAX is imported only once a command runs."""

from consistency_jax.common.cli.commands import command, new_app

from .compare import compare
from .frontier import frontier
from .saved import evaluate, export, prototypes, write_report
from .serve import explain, recommend, similar
from .sweep import sweep
from .train import train
from .update import update

app = new_app("Train prototype recommenders, and see how they serve each group of items.")
command(app, train, "protomf train plays.csv --out run --item-file tracks.csv --group-by country")
command(app, update, "protomf update run today.csv --out run-2 --item-file tracks.csv")
command(app, recommend, "protomf recommend run --user 42 --top 5")
command(app, explain, "protomf explain run --user 42 --item 1196")
command(app, similar, "protomf similar run --item 1196")
command(app, prototypes, "protomf prototypes run --out prototypes.html")
command(app, write_report, "protomf report run --out report.html", name="report")
command(app, evaluate, "protomf evaluate run --cutoffs 5,20")
command(app, export, "protomf export run --out vectors")
command(app, sweep, "protomf sweep grid.toml --out runs/grid")
command(app, frontier, "protomf frontier run --out frontier")
command(app, compare, "protomf compare runs/mf runs/protomf --format markdown")
