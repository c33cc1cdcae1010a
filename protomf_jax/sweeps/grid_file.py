"""A sweep's data, settings and seeds from a TOML file."""

from pathlib import Path
from typing import Any, NamedTuple

from consistency_jax.common.errors import InputError

from ..io.settings import SETTINGS, read_toml, with_known_names
from ..names import FILES, READING, SYNTHETIC, TFDS
from .grid import SELECTABLE, Grid

_OWN = ("data", "seeds", "seed", "draws", "select", "case", "keep_runs", "split_seed")
_KINDS = {int: "a whole number", float: "a number", str: "text in quotes", bool: "true or false"}


class SweepPlan(NamedTuple):
    grid: Grid
    data: Path
    reading: dict[str, Any]
    """Options of `load_dataset`."""
    under: list[str]
    over: list[str]
    split_seed: int
    keep_runs: bool


def load_grid(path: Path, *, seed: int = 0, data: Path | None = None) -> SweepPlan:
    """`seed` draws a random search, and trains where the file has no seeds."""
    valid = (*_OWN, *SETTINGS, *READING, "under", "over")
    written = with_known_names(read_toml(path), valid, str(path))
    try:
        return _plan(written, path.parent, seed, data)
    except InputError as error:
        raise InputError(f"In {path}: {error}") from None


def _plan(written: dict[str, Any], folder: Path, seed: int, data: Path | None) -> SweepPlan:
    def typed(name: str, kind: type, default: Any = None) -> Any:
        value = written.get(name, default)
        if type(value) is not kind and (kind, type(value)) != (float, int):
            raise InputError(f"{name} must be {_KINDS[kind]}, not {value!r}.")
        return value

    def names(key: str) -> list[str]:
        listed = _listed(written.get(key, []))
        parts = str(listed[0]).split(",") if isinstance(written.get(key), str) else listed
        return [str(part).strip() for part in parts]

    if "seed" in written and "seeds" in written:
        raise InputError("Give seed or seeds, not both.")
    if not isinstance(written.get("seeds", []), list):
        raise InputError(f"seeds takes a list, such as [0, 1, 2], not {written['seeds']!r}.")
    shared = {name: value for name, value in written.items() if name in SETTINGS}
    cases = _listed(written.get("case", {}))
    if not all(isinstance(case, dict) for case in cases):
        raise InputError("Begin each case with a line [[case]], and list its settings below.")
    for name in (name for case in cases for name in case if name in (*_OWN, *READING)):
        raise InputError(f"{name} is for the whole sweep. Move it above the first [[case]].")
    grid = Grid.from_cases(
        *(shared | with_known_names(c, SETTINGS, f"case {n}") for n, c in enumerate(cases, 1)),
        seeds=_listed(written.get("seeds", written.get("seed", seed))),
        select=typed("select", str, SELECTABLE[0]).lower(),
        draws=written.get("draws"),
        search_seed=seed,
    )
    reading = {name: typed(name, kind) for name, kind in READING.items() if name in written}
    reading |= {
        name: folder / Path(reading[name]).expanduser() for name in FILES if name in reading
    }
    if data is None:
        if "data" not in written:
            raise InputError('There is no data. Add a line data = "PATH", or pass `data`.')
        data = folder / Path(typed("data", str)).expanduser()
        if (written["data"] == SYNTHETIC and not data.exists()) or written["data"].startswith(TFDS):
            data = Path(written["data"])
    if (split_seed := typed("split_seed", int, 0)) < 0:
        raise InputError(f"split_seed must be 0 or more, not {split_seed}.")
    keep_runs = typed("keep_runs", bool, True)
    return SweepPlan(grid, data, reading, names("under"), names("over"), split_seed, keep_runs)


def _listed(value: Any) -> list:
    return value if isinstance(value, list) else [value]
