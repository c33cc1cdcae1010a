"""The sizes beyond which input is refused."""

from ..devices.memory import host_bytes
from ..errors import InputError

LONGEST_LINE, LARGEST_RECORD = 2**23, 2**28
_MOST_ROWS = 2**31 - 1
_BYTES_PER_ROW = 100
# Logs shrink by 3 to 20 times.
_MOST_SHRINKAGE = 100


def check_rows(name: object, rows: float) -> None:
    """Refuse a file that could not be held, before the machine starts to swap."""
    memory = host_bytes()
    if rows > (most := min(_MOST_ROWS, memory // _BYTES_PER_ROW)):
        raise InputError(
            f"{name} has about {rows:,.0f} rows or more. With {memory / 1e9:.1f} GB of memory the "
            f"limit is {most:,}. Take a sample of the users."
        )


def check_bytes(name: object, size: float, most: float, limit: str) -> None:
    if size > most:
        raise InputError(
            f"{name} unpacks to about {size / 1e9:,.1f} GB or more, and the limit is "
            f"{most / 1e9:,.1f} GB: {limit}."
        )


def check_unpacked(name: object, size: float, packed: int) -> None:
    if size > _MOST_SHRINKAGE * packed:
        limit = f"half the memory, for a file that grows over {_MOST_SHRINKAGE} times"
        check_bytes(name, size, host_bytes() / 2, limit)
