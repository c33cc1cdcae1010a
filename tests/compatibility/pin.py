"""Record a release: python -m tests.compatibility.pin FOLDER, from that release's checkout."""

import contextlib
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

from typer.testing import CliRunner

import protomf_jax as pm
from tests.commands import run, run_json

from . import scenario, surface

STORED = ("runs", "unfinished", "sweep", "export", "repair")


def command(line, launch=run):
    program, *arguments = line.split()
    return launch(surface.APPS[program], *arguments)


def interrupt(line):
    offer = pm.Checkpoints.offer

    def stop_after_two(self, stage, position, *, force=False):
        offer(self, stage, position, force=force)
        if len(position[1]) == 2 and not force:
            raise KeyboardInterrupt

    with mock.patch.object(pm.Checkpoints, "offer", stop_after_two):
        CliRunner().invoke(surface.APPS["protomf"], line.split())


def store():
    expected = {}
    for name, flags in scenario.RUNS.items():
        command(f"protomf train {scenario.DATA} {flags} --out runs/{name}")
        expected[name] = scenario.served(f"runs/{name}")
    for name, flags in scenario.UNFINISHED.items():
        interrupt(f"train {scenario.DATA} {flags} --out unfinished/{name}")
        command(f"protomf train {scenario.DATA} {flags} --out unbroken/{name}")
        expected[name] = scenario.served(f"unbroken/{name}")
    expected["sweep"] = command("protomf sweep grid.toml --out sweep", run_json)["rows"]
    shutil.rmtree("sweep/runs/setting-2")
    command("protomf export runs/protomf --out export")
    command("consistency repair table.npy --k 5 --keep 0.3 --out repair/repaired.npy")
    return expected


def write_examples(folder):
    pages = {p.name: p.read_text("utf-8") for p in [Path("README.md"), *Path("docs").rglob("*.md")]}
    lines = []
    for name, text in sorted(pages.items()):
        if blocks := re.findall("```python\n(>>>.*?)```", text, re.DOTALL):
            (folder / f"example-{name.lower()}").write_text(
                "".join(f"```python\n{block}```\n" for block in blocks), "utf-8"
            )
        for block in re.findall("```sh\n(.*?)```", text.replace("\\\n", ""), re.DOTALL):
            lines += re.findall("^ *((?:protomf|consistency) .*)", block, re.MULTILINE)
    return lines


def main(folder):
    folder.mkdir()
    found = {"names": surface.names(), "flags": surface.flags(), "lines": write_examples(folder)}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        scenario.write_inputs(Path())
        found["expected"] = store()
        for name in STORED:
            shutil.copytree(name, folder / name)
        for marker in folder.rglob("commit_success.txt"):
            marker.write_text("")  # Orbax notes the scratch folder's path there.
        found["keys"] = {
            line: sorted(surface.json_keys(command(line, run_json))) for line in scenario.COMMANDS
        }
    for name, values in found.items():
        pairs = values.items() if isinstance(values, dict) else ()
        rows = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in pairs]
        text = "{\n" + ",\n".join(rows) + "\n}" if rows else json.dumps(values, indent=0)
        (folder / f"{name}.json").write_text(text + "\n", "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
