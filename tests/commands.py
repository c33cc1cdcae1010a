"""Run a command in this process, as a user would."""

import json

from typer.testing import CliRunner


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
