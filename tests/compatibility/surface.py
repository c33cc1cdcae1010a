"""The public names, arguments and flags of the installed packages, as plain data."""

import dataclasses
import inspect

import typer

import consistency_jax
import protomf_jax
from consistency_jax.cli import app as consistency
from protomf_jax.cli import app as protomf

APPS = {"consistency": consistency, "protomf": protomf}
PACKAGES = (consistency_jax, protomf_jax)


def arguments(function):
    """Each as its name, its kind, and its default: `required`, a plain value, or `object`."""

    def default(value):
        if value is inspect.Parameter.empty:
            return "required"
        return repr(value) if isinstance(value, int | float | str | None) else "object"

    return [
        [name, own.kind.name, default(own.default)]
        for name, own in inspect.signature(function).parameters.items()
        if not name.startswith("_")
    ]


def members(owner):
    """Those that this project defines. A field or a property has no arguments."""
    found = {}
    for base in owner.__mro__[::-1]:
        if base.__module__.partition(".")[0] in {package.__name__ for package in PACKAGES}:
            fields = dataclasses.fields(base) if dataclasses.is_dataclass(base) else ()
            methods = (n for n in vars(base) if inspect.isroutine(getattr(base, n, None)))
            found |= dict.fromkeys([*vars(base), *(field.name for field in fields)])
            found |= {
                name: arguments(getattr(base, name))
                for name in methods
                if name not in {field.name for field in fields}
                and callable(getattr(base, name))
                and (name == "__call__" or not name.startswith("_"))
            }
    return {name: own for name, own in found.items() if own or not name.startswith("_")}


def names():
    found = {}
    for package in PACKAGES:
        for name in package.__all__:
            value, path = getattr(package, name), f"{package.__name__}.{name}"
            is_error = inspect.isclass(value) and issubclass(value, Exception)
            found[path] = None if is_error else arguments(value)
            if inspect.isclass(value):
                found |= {f"{path}.{member}": own for member, own in members(value).items()}
    return found


def flags():
    """For each command, whether each flag or argument is `required`, a `switch` or `optional`."""
    found = {}
    for program, app in APPS.items():
        group = typer.main.get_command(app)
        for name, command in {"": group, **group.commands}.items():
            found[f"{program} {name}".strip()] = {
                own.opts[0] if own.opts[0].startswith("-") else f"argument {place}": (
                    "required"
                    if own.required
                    else "switch"
                    if getattr(own, "is_flag", False)
                    else "optional"
                )
                for place, own in enumerate(command.params)
            }
    return found


def json_keys(value, path=""):
    """Every key at any depth, as a path. All entries of a list share one."""
    if isinstance(value, dict):
        inner = (json_keys(own, f"{path}/{name}") for name, own in value.items())
        return set().union({f"{path}/{name}" for name in value}, *inner)
    if isinstance(value, list):
        return set().union(*(json_keys(own, path) for own in value))
    return set()
