"""The manual against the product. Its Python examples run as doctests."""

import dataclasses
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import consistency_jax
import protomf_jax
from tests.commands import GROUPS, parse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
HOOKS = runpy.run_path(str(ROOT / "docs/hooks.py"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere_and_commands_parse(page):
    text = page.read_text("utf-8")
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            titles = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
    for block in re.findall("```sh\n(.*?)```", text.replace("\\\n", ""), re.DOTALL):
        for line in re.findall("^ *((?:protomf|consistency) .*)", block, re.MULTILINE):
            parse(line)


def test_every_command_has_an_example_of_itself():
    for program, group in GROUPS.items():
        for name, command in group.commands.items():
            assert parse(command.epilog.splitlines()[-1]) == (program, name)


def test_help_needs_no_heavy_import():
    script = "import sys, protomf_jax.cli, consistency_jax.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"jax", "numpy", "pandas", "duckdb"}.isdisjoint(loaded)


def test_the_reference_has_every_public_name_flag_and_setting():
    made = {name: "\n".join(HOOKS[name]()) for name in ("api", "commands", "settings")}
    names = [f"{p.__name__}.{name}" for p in (consistency_jax, protomf_jax) for name in p.__all__]
    assert sorted(re.findall("::: (.*)", made["api"])) == sorted(names)
    for program, group in GROUPS.items():
        for name, command in group.commands.items():
            text = made["commands"].split(f"### {program} {name}\n")[1].split("##")[0]
            assert all(p.opts[0] in text for p in command.params if not p.hidden)
    settings = {field.name for field in dataclasses.fields(protomf_jax.TrainConfig)}
    assert set(re.findall(r"^`(\w+)`$", made["settings"], re.MULTILINE)) == settings


def test_every_equation_has_a_public_function_and_a_test_whose_file_uses_it():
    text = (ROOT / "docs/reference/equations.md").read_text("utf-8")
    rows = re.findall(r"^\| ([BM]\d[^|]*) \|.*\| `(\w+)` \| `(.+)::(\w+)` \|$", text, re.MULTILINE)
    numbered = {f"B{n}" for n in range(1, 9)} | {f"M{n}" for n in range(1, 6)}
    assert {equation for row in rows for equation in row[0].split(", ")} == numbered
    for _, function, file, test in rows:
        source = (ROOT / "tests" / file).read_text("utf-8")
        assert function in {*consistency_jax.__all__, *protomf_jax.__all__}
        assert f"def {test}(" in source
        assert re.search(rf"\b{function}\b", source)


def test_no_flag_is_named_outside_the_commands():
    sources = (path for package in ROOT.glob("*_jax") for path in package.rglob("*.py"))
    core = {path: path.read_text("utf-8") for path in sources if "cli" not in path.parts}
    assert len(core) > 50
    assert [
        path for path, text in core.items() if re.search(r"(?<![\w-])--(?!xla_)[a-z]", text)
    ] == []
