"""The parts of the site that MkDocs takes from outside its pages: the README, and the code."""

import ast
import dataclasses
import inspect
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import typer
from mkdocs.structure.files import File, Files

import consistency_jax
import protomf_jax
from consistency_jax.cli import app as consistency
from protomf_jax.cli import app as protomf
from protomf_jax.config import fields
from protomf_jax.config.resolution import DataShape, resolve

ROOT = Path(__file__).parents[1]
_OUTSIDE = re.compile(r"\]\(\.\./\.\./([^)]+)\)")
# A field without a bound of its own stops here, short of float32's limits.
_NO_BOUND = 1e9
_SCALED = ("batch_size", "l2", "user_prototypes", "item_prototypes")


def on_files(files: Files, config: Any) -> Files:
    """The README is the first page, and pictures that lie with their results are copied in."""
    pages = "".join(page.content_string for page in files.documentation_pages())
    for path in set(_OUTSIDE.findall(pages)):
        files.append(File.generated(config, path, abs_src_path=str(ROOT / path)))
    readme = (ROOT / "README.md").read_text("utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "CHANGELOG.md", abs_src_path=str(ROOT / "CHANGELOG.md")))
    files.append(File.generated(config, "index.md", content=readme))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    makers = {"api": api, "commands": commands, "settings": settings}
    markdown = _OUTSIDE.sub(r"](../\1)", markdown)
    return re.sub(r"<!-- generate: (\w+) -->", lambda m: "\n".join(makers[m[1]]()), markdown)


def api() -> Iterator[str]:
    """Every public name, by the part of its package that defines it."""
    for package in (consistency_jax, protomf_jax):
        stub = ast.parse(Path(inspect.getfile(package)).with_suffix(".pyi").read_text("utf-8"))
        imports = [node for node in stub.body if isinstance(node, ast.ImportFrom)]
        for part, own in itertools.groupby(imports, lambda node: str(node.module).split(".")[0]):
            yield f"## {package.__name__}: {part}\n"
            yield from (f"::: {package.__name__}.{n.name}\n" for node in own for n in node.names)


def commands() -> Iterator[str]:
    for program, app in (("consistency", consistency), ("protomf", protomf)):
        group: Any = typer.main.get_command(app)
        top = typer.Context(group, info_name=program, terminal_width=88)
        yield f"## {program}\n\n```text\n{group.get_help(top)}\n```\n"
        for name, command in group.commands.items():
            text = command.get_help(typer.Context(command, parent=top, info_name=name))
            yield f"### {program} {name}\n\n```text\n{text}\n```\n"


def settings() -> Iterator[str]:
    """Each setting by group. The users' side of a pair shares the docstring of the items'."""
    known = {field.name: field for field in dataclasses.fields(protomf_jax.TrainConfig)}
    for group in ast.parse(inspect.getsource(fields)).body:
        if not (isinstance(group, ast.ClassDef) and group.name.endswith("Settings")):
            continue
        yield f"## {group.name.removesuffix('Settings')}\n"
        for node, after in itertools.pairwise([*group.body, None]):
            if isinstance(node, ast.AnnAssign):
                field = known[ast.unparse(node.target)]
                yield f"`{field.name}`\n:   {_meaning(field, after)}\n"
                yield f"    {_accepted(field)} {_default(field)}\n"


def _meaning(field: dataclasses.Field, after: ast.stmt | None) -> str:
    if isinstance(after, ast.Expr):
        return " ".join(ast.literal_eval(after.value).split())
    twin = field.name.replace("user", "item")
    if isinstance(after, ast.AnnAssign) and ast.unparse(after.target) == twin:
        return f"As `{twin}`."
    raise ValueError(f"The setting {field.name} has no docstring.")


def _accepted(field: dataclasses.Field) -> str:
    if choices := field.metadata.get("choices"):
        return f"One of {', '.join(f'`{choice}`' for choice in choices)}."
    if "range" not in field.metadata:
        return ""
    low, high = field.metadata["range"]
    start = "Above 0" if 0 < low < 1 / _NO_BOUND else f"At least {low:g}"
    return f"{start}." if high >= _NO_BOUND else f"{start}, and at most {high:,.0f}."


def _default(field: dataclasses.Field) -> str:
    history, table = (_usual(field, users) for users in ("history", "table"))
    if history == table or not history:
        return table and f"Default: {table}."
    return f"Default: {history} for histories; {table or 'by the data'} for a table."


def _usual(field: dataclasses.Field, users: str) -> str:
    """Over small and large data. A setting that scales with the data has no usual value."""
    sizes = itertools.product((500, 6000), (700, 9000, 50_000, 2_000_000), (False, True))
    given = protomf_jax.TrainConfig(users=users).given()
    found = (resolve(given, DataShape(np.full(n, 99), m, m, timed)) for n, m, timed in sizes)
    values = sorted({own.get(field.name) for own in found} - {None})
    if field.default is not None:
        values = [field.default]
    elif field.name in _SCALED:
        return ""
    return " or ".join(f"`{v}`" if isinstance(v, str) else f"{v:g}" for v in values)
