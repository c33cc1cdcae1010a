"""Record a release: python -m tests.compatibility.pin FOLDER, with that release installed.

It reads README.md and docs/ from the current folder.
"""

import contextlib
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from typer.testing import CliRunner

import protomf_jax as pm
from tests.commands import run, run_json

from . import scenario, surface

HERE = Path(__file__).parent


def command(line, launch=run):
    program, *arguments = line.split()
    return launch(surface.APPS[program], *arguments)


def interrupted(line):
    """Stop a training after two epochs, and describe the state that it saved."""
    offer, states = pm.Checkpoints.offer, []

    def stop_after_two(self, stage, position, *, force=False):
        offer(self, stage, position, force=force)
        if len(position[1]) == 2 and not force:
            states.append(scenario.fingerprints(position[0]))
            raise KeyboardInterrupt

    with mock.patch.object(pm.Checkpoints, "offer", stop_after_two):
        CliRunner().invoke(surface.APPS["protomf"], line.split())
    return states[0]


def store(release):
    for name, flags in scenario.RUNS.items():
        command(f"protomf train {flags} --out {release}/runs/{name}")
    data = pm.load_dataset("small.csv", item_file="items.csv", group_by="country")
    vectors = (np.sin(np.arange(3.0 * n) ** 2).reshape(n, 3) for n in data.split().train.shape)
    foreign = pm.Run.from_vectors(*vectors, data, name="foreign")
    pm.save_run(foreign.with_inclusion(1, target={"BR": 0.4}), f"{release}/runs/foreign")
    runs = sorted(Path(release, "runs").iterdir())
    expected = {folder.name: scenario.served(pm.load_run(folder)) for folder in runs}
    for place, flags in scenario.UNFINISHED.items():
        if place.startswith(release):
            expected[place] = interrupted(f"train {flags} --out {place}")
    sweep = f"protomf sweep {scenario.GRIDS[release]} --out {release}/sweep"
    expected["sweep"] = command(sweep, run_json)["rows"]
    Path(release, "sweep/sweep.html").unlink()
    for marker in Path(release).rglob("commit_success.txt"):
        marker.write_text("")  # Orbax notes the scratch folder's path there.
    return expected


def python_blocks(text):
    return "".join(re.findall("```python\n.*?```\n", text, re.DOTALL))


def write_examples(folder):
    pages = {p.name: p.read_text("utf-8") for p in [Path("README.md"), *Path("docs").rglob("*.md")]}
    lines = []
    for name, text in sorted(pages.items()):
        if blocks := python_blocks(text):
            prefix = "" if name.startswith("tutorial-") else "example-"
            (folder / f"{prefix}{name.lower()}").write_text(blocks, "utf-8")
        for block in re.findall("```sh\n(.*?)```", text.replace("\\\n", ""), re.DOTALL):
            lines += re.findall("^ *((?:protomf|consistency) .*)", block, re.MULTILINE)
    return lines


def main(folder):
    folder.mkdir()
    pins = {"names": surface.names(), "flags": surface.flags(), "lines": write_examples(folder)}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        scenario.write_inputs(Path())
        pins["expected"] = store(folder.name)
        shutil.copytree(folder.name, folder, dirs_exist_ok=True)
        shutil.copytree(HERE / "d4777bd", ".", dirs_exist_ok=True)
        pins["keys"] = {
            line: sorted(surface.json_keys(command(line, run_json))) for line in scenario.COMMANDS
        }
    for name, values in pins.items():
        pairs = values.items() if isinstance(values, dict) else ()
        rows = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in pairs]
        text = "{\n" + ",\n".join(rows) + "\n}" if rows else json.dumps(values, indent=0)
        (folder / f"{name}.json").write_text(text + "\n", "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
