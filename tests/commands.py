"""Run a command in this process, as a user would."""

import json
import shlex

import typer
from typer.testing import CliRunner

from consistency_jax.cli import app as consistency
from protomf_jax.cli import app as protomf

GROUPS = {
    "consistency": typer.main.get_command(consistency),
    "protomf": typer.main.get_command(protomf),
}


def parse(line):
    """Raises if a command, a flag or a value is not valid."""
    program, name, *arguments = shlex.split(line.replace("$seed", "0"), comments=True)
    GROUPS[program].commands[name].make_context(name, arguments)
    return program, name


def run(app, *arguments):
    result = CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result


def run_json(app, *arguments):
    return json.loads(run(app, *arguments, "--json").stdout)


def refusal(app, *arguments):
    """The one message of a command that must stop with status 2."""
    result = CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)
    assert (result.exit_code, result.stdout) == (2, "")
    (message,) = [line for line in result.stderr.splitlines() if line.startswith("Error")]
    return message
