"""Interactions together with what is known of their items and users."""

import dataclasses
from typing import Any

import numpy as np

from consistency_jax.common.results import Result

from .features import ItemFeatures
from .groups import Groups
from .growth import grown_groups, places_in
from .interactions import Interactions
from .left_out import LeftOut
from .splits import Split, given_split, leave_one_out, random_split


@dataclasses.dataclass(frozen=True)
class Dataset(Result):
    """`groups` and `titles` follow `interactions.item_ids`, and `user_groups` its `user_ids`."""

    interactions: Interactions
    groups: Groups | None = None
    titles: tuple[str, ...] | None = None
    user_groups: Groups | None = None
    sources: tuple[dict[str, Any], ...] = ()
    """What was read from each file."""
    test_share: float | None = None
    """Asks for a random split."""
    features: ItemFeatures | None = None
    """Of each item. With them, some items may have no interaction."""
    left_out: LeftOut | None = None
    """None where no file or frame was read."""
    artists: Groups | None = None
    """Of each item, if the item file names them. They help to name prototypes."""
    whole: "Dataset | None" = None
    """Under a split by date or by files: with the users and items that only come after it."""

    def split(self, seed: int = 0) -> Split:
        """The split that `load_dataset` was asked for, and leave-one-out by default."""
        if self.test_share is not None:
            return random_split(self.interactions, self.test_share, seed=seed)
        if self.interactions.cuts is not None:
            return given_split(self.interactions, seed=seed)
        return leave_one_out(self.interactions, seed=seed)

    def unsplit(self) -> "Dataset":
        """`whole`, with the groups and roles that this has been given since it was read."""
        if (whole := self.whole) is None:
            return self
        for name, side in (("groups", "item_ids"), ("user_groups", "user_ids")):
            if (own := getattr(self, name)) is None:
                continue
            ids, read = getattr(whole.interactions, side), getattr(whole, name)
            if read is None or set(read.names).isdisjoint(own.names):
                read = own.rows(np.zeros(0, int))  # The file's groups are of another kind.
            read = dataclasses.replace(read, under=own.under, over=own.over)
            places = places_in(ids, getattr(self.interactions, side))
            groups: Any = {name: grown_groups(read, own, places, len(ids))}
            whole = dataclasses.replace(whole, **groups)
        return whole

    def described_for(self, split: Split) -> "Dataset":
        """With descriptions of only the users and items of a split that has fewer."""
        users = places_in(self.interactions.user_ids, split.user_ids)
        items = places_in(self.interactions.item_ids, split.item_ids)
        sides = {"groups": items, "artists": items, "features": items, "user_groups": users}
        kept = {n: own.rows(at) for n, at in sides.items() if (own := getattr(self, n))}
        titles = self.titles and tuple(self.titles[item] for item in items)
        return dataclasses.replace(self, titles=titles, **kept)
