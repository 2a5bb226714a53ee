"""NVIDIA's MIG profiles, such as `3g.40gb`, and what part of a card each is."""

import re
from typing import NamedTuple

_PROFILE = re.compile(
    r"(?:^|mig-|all-)(?:([1-9])c\.)?([1-9])g\.([0-9]{1,4})(?:gb)?([.+]?me)?", re.IGNORECASE | re.ASCII
)
_USUAL_SLICES = 7
_FEWER_SLICES = {"A30": 4, "RTX PRO 6000": 4, "RTX PRO 5000": 2, "RTX PRO 4500": 2}
_ONLY_ON_FOUR_SLICES = {(1, 6), (2, 12), (4, 24), (2, 48), (4, 96)}
"""Slices and gigabytes. These tell the card where its model is unknown."""
_QUARTER_OF_THE_MEMORY = {20, 24, 36, 45, 47, 48, 67, 70}
"""Gigabytes of the 1g profiles that take twice the usual memory, so that only four fit a card of seven slices."""
_QUARTER_OR_EIGHTH = {10, 35}


class Profile(NamedTuple):
    slices: int
    gigabytes: int
    compute_slices: int
    """Fewer than `slices` where the instance is divided again, as in `1c.3g.20gb`."""
    has_media_engines: bool

    def share(self, model: str | None) -> float:
        return min(self.compute_slices / self._slices_of(model), 1)

    def most_on_a_card(self, model: str | None, offered: int) -> int:
        """`offered` settles `1g.10gb` and `1g.35gb`, of which some cards take four and others seven."""
        slices = self._slices_of(model)
        instances = max(slices // self.slices, 1)
        if self.has_media_engines:
            instances = 1
        elif instances == _USUAL_SLICES:
            may_be_either = self.gigabytes in _QUARTER_OR_EIGHTH and model != "H100"  # None has 40 GB.
            is_quarter = may_be_either and offered % 4 == 0 and offered % 7 != 0
            instances = 4 if is_quarter or self.gigabytes in _QUARTER_OF_THE_MEMORY else instances
        return instances * max(self.slices // self.compute_slices, 1)

    def _slices_of(self, model: str | None) -> int:
        usual = 4 if (self.slices, self.gigabytes) in _ONLY_ON_FOUR_SLICES else _USUAL_SLICES
        return _FEWER_SLICES.get(model or "", usual)


def profile_in(name: str) -> Profile | None:
    """From a profile alone, or from the resource, product or MIG configuration that is named after it."""
    if not (found := _PROFILE.search(name)):
        return None
    slices = int(found[2])
    return Profile(slices, int(found[3]), min(int(found[1] or slices), slices), bool(found[4]))


def mig_share(name: str, model: str | None = None) -> float | None:
    profile = profile_in(name)
    return profile.share(model) if profile else None
