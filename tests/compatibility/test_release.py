"""A program that follows a release's manual keeps working, or CHANGELOG.md says what to change.

`pin.py` wrote each folder here from the commit that names it. Never edit one. The examples in
`5bb8a98` run as doctests.
"""

import doctest
import functools
import json
import re
import shutil

import numpy as np
import pytest

from experiments.tutorials import followed
from tests.commands import parse, run_json

from . import scenario, surface
from .pin import HERE, command, python_blocks

RELEASE, ROOT = HERE / "5bb8a98", HERE.parents[1]
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@functools.cache
def pinned(name):
    return json.loads((RELEASE / f"{name}.json").read_text("utf-8"))


def broken_arguments(before, now):
    """Those by which a call that fitted `before` might not fit `now`, or mean something else."""
    kinds = {name: (place, kind, default) for place, (name, kind, default) in enumerate(now)}
    for place, (name, kind, default) in enumerate(before):
        new_place, new_kind, new_default = kinds.pop(name, (None, None, None))
        has_moved = kind in POSITIONAL and (new_place != place or new_kind not in POSITIONAL)
        if new_kind is None or has_moved or default not in ("required", new_default):
            yield name
    for name, (_, kind, default) in kinds.items():
        if default == "required" and not kind.startswith("VAR"):
            yield name


def unannounced(before, now, changelog):
    """The changes that no one entry names in code type, with their class or function."""
    entries = [
        set(re.findall(r"\w+", " ".join(re.findall("`(.*?)`", entry, re.DOTALL))))
        for entry in re.split(r"\n(?=[-|#\n])", changelog)
    ]
    changes = []
    for path, arguments in before.items():
        name, owner = path.split(".")[1:], path.rpartition(".")[0]
        if path in now:
            changes += [
                [*name, word] for word in broken_arguments(arguments or (), now[path] or ())
            ]
        elif owner in now or owner not in before:  # A class that is gone stands for its members.
            changes.append(name)
    return [".".join(words) for words in changes if not any(set(words) <= own for own in entries)]


def test_the_check_of_the_changelog_notices_each_kind_of_break():
    before = {"p.f": surface.arguments(lambda a, b, c=1, *, d=2: None)}
    wider = {"p.f": surface.arguments(lambda a, b=0, c=1, d=2, e=3: None)}
    assert unannounced(before, wider, "") == []
    before |= dict.fromkeys(("p.Kept", "p.Kept.of", "p.Gone", "p.Gone.field"))
    now = {"p.f": surface.arguments(lambda b, a, c=2, *, e: None), "p.Kept": None}
    expected = ["f.a", "f.b", "f.c", "f.d", "f.e", "Kept.of", "Gone"]
    assert unannounced(before, now, "- `f` and `Kept`, of all\n- `a`, `of` and Gone") == expected
    assert unannounced(before, now, "- `f(b, a)`:\n  `c`, `d`, `e`\n| `Kept.of`, `Gone` |") == []


def test_the_changelog_names_each_name_argument_and_default_that_went_or_changed():
    changelog = (ROOT / "CHANGELOG.md").read_text("utf-8")
    assert unannounced(pinned("names"), surface.names(), changelog) == []


def test_every_flag_stays_and_none_is_newly_required():
    now = surface.flags()
    for name, before in pinned("flags").items():
        changed = {flag for flag, kind in before.items() if now[name].get(flag) != kind}
        assert {
            f for f in changed if (before[f], now[name].get(f)) != ("required", "optional")
        } == set()
        assert {flag for flag, kind in now[name].items() if kind == "required"} <= set(before)


def test_the_manuals_commands_parse():
    assert len([parse(line) for line in pinned("lines")]) > 30


@pytest.mark.long
@pytest.mark.parametrize("page", sorted(RELEASE.glob("tutorial-*.md")), ids=lambda page: page.stem)
def test_a_tutorial_runs(page, tmp_path):
    code, today = page.read_text("utf-8"), ROOT / "docs/guide" / page.name
    if today.exists() and python_blocks(today.read_text("utf-8")) == code:
        pytest.skip("test_tutorials.py runs the same code")
    assert "```text" in followed(code, tmp_path)[0]


@pytest.mark.long
def test_the_example_of_extending_runs_and_its_gradient_is_right():
    names = {}
    for example in doctest.DocTestParser().get_examples(
        (RELEASE / "example-extending.md").read_text("utf-8")
    ):
        exec(example.source, names)
    # A rise is known to a few units in the last place of the float32 loss.
    resolution = 5 * 4 * np.spacing(np.float32(names["loss"]))
    np.testing.assert_allclose(names["gradient"], 5 * np.array(names["rises"]), 0.05, resolution)


@pytest.mark.long
@pytest.mark.parametrize("line", scenario.COMMANDS)
def test_a_command_prints_every_key_that_it_did_unless_announced(line, tmp_path, monkeypatch):
    scenario.write_inputs(shutil.copytree(HERE / "d4777bd", tmp_path, dirs_exist_ok=True))
    monkeypatch.chdir(tmp_path)
    gone = set(pinned("keys")[line]) - surface.json_keys(command(line, run_json))
    changelog = (ROOT / "CHANGELOG.md").read_text("utf-8")
    assert [key for key in gone if f"`{key.rpartition('/')[2]}`" not in changelog] == []
