"""The `consistency` command. JAX is imported only once a command runs."""

from .audit import audit
from .running import command, new_app
from .simulate import plan, simulate

app = new_app("Does the average of k item embeddings still retrieve those k items?")
command(app, audit)
command(app, simulate)
command(app, plan)
