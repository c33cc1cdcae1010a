"""Interactions together with what is known of their items."""

import dataclasses

from .groups import Groups
from .interactions import Interactions


@dataclasses.dataclass(frozen=True)
class Dataset:
    """`groups` and `titles` follow the order of `interactions.item_ids`."""

    interactions: Interactions
    groups: Groups | None = None
    titles: tuple[str, ...] | None = None
