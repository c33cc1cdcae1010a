"""The ways of writing a target: `demand`, `catalogue`, or shares such as `BR=0.02,NL=1%`."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from consistency_jax.common.errors import InputError, unknown_name

DEMAND, CATALOGUE = NAMED = "demand", "catalogue"
# A name may hold commas, so a share ends only at a comma that follows its value.
_SHARE = re.compile(r"\s*(.+?)\s*=\s*([^=,]*?)\s*(?:,|$)")


def written_target(target: Any) -> str:
    """The one stored form of a target, which may also be a mapping of groups to shares.

    >>> written_target({"BR": 0.02}), written_target(" NL = 1.5% "), written_target("Catalog")
    ('BR=0.02', 'NL=0.015', 'catalogue')
    """
    if isinstance(target, Mapping):
        target = ",".join(f"{name}={share}" for name, share in target.items())
    if "=" in (text := str(target)):
        return ",".join(f"{name}={share!r}" for name, share in given_shares(text).items())
    name = text.strip().lower()
    if (name := CATALOGUE if name == "catalog" else name) not in NAMED:
        raise unknown_name("inclusion target", target, (*NAMED, "GROUP=SHARE,…"))
    return name


def given_shares(text: str) -> dict[str, float]:
    if rest := _SHARE.sub("", text).strip():
        raise InputError(f"Write each share as GROUP=0.05 or GROUP=5%, unlike {rest!r}.")
    return _checked(_SHARE.findall(text))


def written_floors(floors: Any) -> str:
    """The one stored form of floors: names, or a mapping of names to shares or None.

    >>> written_floors(["BR", "Korea, South"]), written_floors("BR, NL = 1.5%")
    ('BR,"Korea, South"', 'BR,NL=0.015')
    """
    if isinstance(floors, Mapping):
        floors = [name if share is None else f"{name}={share}" for name, share in floors.items()]
    if isinstance(floors, Iterable) and not isinstance(floors, str):
        floors = _joined(map(str, floors))
    if not (shares := given_floors(str(floors)).items()):
        raise InputError("The floors name no group. Write them as BR,NL or BR=2%,NL.")
    return _joined(name if share is None else f"{name}={share!r}" for name, share in shares)


def given_floors(text: str) -> dict[str, float | None]:
    """A group without a share has None. A name with a comma goes in double quotes."""
    fields = (
        field for line in csv.reader(text.splitlines(), skipinitialspace=True) for field in line
    )
    parts = [[part.strip() for part in field.rsplit("=", 1)] for field in fields if field.strip()]
    names = [name for name, *_ in parts]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"The floors name {twice[0]} twice.")
    shares = _checked([(part[0], part[1]) for part in parts if part[1:]])
    return {name: shares.get(name) for name in names}


def _joined(fields: Iterable[str]) -> str:
    csv.writer(line := io.StringIO(), lineterminator="").writerow(fields)
    return line.getvalue()


def _checked(written: list[tuple[str, str]]) -> dict[str, float]:
    shares: dict[str, float] = {}
    for name, value in written:
        try:
            share = float(value.removesuffix("%")) / (100 if value.endswith("%") else 1)
        except ValueError:
            share = math.nan
        if not 0 <= share <= 1:
            raise InputError(f"The share of {name} must be from 0 to 1, or a %, not {value!r}.")
        if name in shares:
            raise InputError(f"The target gives {name} two shares: {shares[name]:g} and {share:g}.")
        shares[name] = share
    if (total := math.fsum(shares.values())) > 1 + 1e-9:
        listed = " + ".join(f"{share:g}" for share in shares.values())
        raise InputError(f"The shares add up to {total:g} ({listed}), which is more than 1.")
    return shares
