"""Reads SkyPilot's catalog of AWS, Google or Azure: a row for each type and zone, with both of its prices."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from statistics import fmean
from typing import NamedTuple

from gpuledger.formats.cells import date_reader
from gpuledger.formats.sheets import Sheet, read_rows, require
from gpuledger.ledger.imports.price_keys import Key, Price, is_zone_id
from gpuledger.ledger.imports.prices import gpu_count, place, price_reader

COLUMNS = {
    "instance_type": (),
    "region": (),
    "price": ("price per hour",),
    "spot_price": (),
    "zone": ("availability zone",),
    "accelerator_name": (),
    "accelerator_count": (),
    # The catalog has neither, but people add them to make it look like our own file.
    "capacity_type": (),
    "valid_from": (),
}
REQUIRED = ("instance_type", "region", "price", "spot_price")

# Google bills a machine and its GPUs apart, and the catalog does not say which go together.
# By type: the GPU as the catalog names it, and how many there are if the type does not end in that, as in `-8g`.
_BUILT_IN = {
    r"a2-(high|mega)gpu-.+": ("A100", None),
    r"a2-ultragpu-.+": ("A100-80GB", None),
    r"a3-(high|edge)gpu-.+": ("H100", None),
    r"a3-megagpu-.+": ("H100-MEGA", None),
    r"a3-ultragpu-.+": ("H200", None),
    r"a4-highgpu-.+": ("B200", None),
    r"g2-standard-(4|8|12|16|32)": ("L4", 1),
    r"g2-standard-24": ("L4", 2),
    r"g2-standard-48": ("L4", 4),
    r"g2-standard-96": ("L4", 8),
    r"g4-standard-48": ("RTXPRO6000", 1),
    r"g4-standard-96": ("RTXPRO6000", 2),
    r"g4-standard-192": ("RTXPRO6000", 4),
    r"g4-standard-384": ("RTXPRO6000", 8),
}
_WITH_ACCELERATORS = re.compile(r"(a[2-9]|g[2-9]|ct[0-9]|tpu[0-9])[a-z]*-.+")
_ATTACHABLE_TO_N1 = ("K80", "P4", "P100", "T4", "V100")


class _Offer(NamedTuple):
    """A machine, or with no type some of Google's GPUs."""

    instance_type: str
    accelerator: str
    gpus: int | None
    region: str | None
    zone: str | None
    capacity_type: str
    valid_from: datetime | None


def read_catalog(sheet: Sheet) -> list[Price]:
    offers = _offers(sheet)
    gpus: defaultdict[_Offer, dict[tuple[str, int | None], float]] = defaultdict(dict)
    for offer, price in offers.items():
        if price and not offer.instance_type:
            gpus[_where(offer)][offer.accelerator, offer.gpus] = price
    zones: defaultdict[tuple[Key, datetime | None], dict[str | None, float | None]] = defaultdict(dict)
    for offer, price in offers.items():
        for key, whole in _machines(offer, price, gpus.get(_where(offer), {})):
            # A price of 0 is how the catalog says that it found none.
            zones[key, offer.valid_from][offer.zone] = round(whole, 9) if whole else None
    return [
        key._replace(zone=zone).at(price, valid_from)
        for (key, valid_from), prices in zones.items()
        for zone, price in _places(key, prices).items()
    ]


def _offers(sheet: Sheet) -> dict[_Offer, float | None]:
    amount = price_reader(sheet, "price", "spot_price")
    date = date_reader(sheet.column("valid_from"))

    def read(cells: dict[str, str]) -> list[tuple[_Offer, float | None]]:
        require(cells, "region", "accelerator_name" if cells["accelerator_name"] else "instance_type")
        what = (
            cells["instance_type"].lower(),
            cells["accelerator_name"].upper(),
            None if cells["instance_type"] else gpu_count(cells["accelerator_count"]),
            place(cells, "region"),
            place(cells, "zone"),
        )
        valid_from = date(cells["valid_from"]) if cells["valid_from"] else None
        # Azure's catalog is not kept up. List prices last, but its spot prices are old, or just the list price.
        spot_price = "" if what[0].startswith("standard_") else cells["spot_price"]
        return [
            (_Offer(*what, capacity_type, valid_from), amount(cell) if cell else None)
            for capacity_type, cell in (("on-demand", cells["price"]), ("spot", spot_price))
        ]

    offers: dict[_Offer, float | None] = {}
    for row in read_rows(sheet, read):
        for offer, price in row:
            # A row comes twice where AWS gave two spot prices, and AWS gives the newest first.
            if not offers.get(offer):
                offers[offer] = price
    return offers


def _where(offer: _Offer) -> _Offer:
    return _Offer("", "", None, *offer[3:])


def _machines(
    offer: _Offer, price: float | None, gpus: dict[tuple[str, int | None], float]
) -> Iterator[tuple[Key, float | None]]:
    """The whole machines that a row prices, given the GPUs on offer beside it."""
    key = Key(offer.instance_type, offer.region, offer.capacity_type)
    if not offer.instance_type:
        return
    if offer.accelerator:
        yield key, price
    elif offer.instance_type.startswith("n1-"):
        yield key._replace(gpus=0), price
        for (model, count), extra in gpus.items():
            if model in _ATTACHABLE_TO_N1:
                yield key._replace(gpu_model=model, gpus=count), price and price + extra
    elif _WITH_ACCELERATORS.fullmatch(offer.instance_type):
        # Without its GPUs, the price would be a small part of the true one. An A4's row has 0: the GPUs carry it all.
        built_in = gpus.get(_built_in(offer.instance_type))
        yield key, None if price is None or built_in is None else price + built_in
    else:
        yield key, price


def _built_in(instance_type: str) -> tuple[str, int | None]:
    in_name = re.search(r"-([0-9]+)g\b", instance_type)
    for pattern, (model, count) in _BUILT_IN.items():
        if re.fullmatch(pattern, instance_type):
            return model, int(in_name[1]) if in_name else count
    return "", None


def _places(key: Key, prices: dict[str | None, float | None]) -> dict[str | None, float]:
    """Prices by zone, and under None one for the region, which fits a node whose zone is unknown."""
    known = {zone: price for zone, price in prices.items() if price}
    distinct = set(known.values())
    if key.capacity_type != "spot" or "." not in key.instance_type:
        return {None: distinct.pop()} if len(distinct) == 1 else known
    # Only AWS prices spot by zone. Its zones are kept even while they agree, so that the next file corrects each.
    # They go by their ids, which not every node tells, so those that do not pay the mean.
    if len(known) == len(prices) and (len(distinct) == 1 or all(map(is_zone_id, known))):
        return known | {None: round(fmean(known.values()), 9)}
    return known
