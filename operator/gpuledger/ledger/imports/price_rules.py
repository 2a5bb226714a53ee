"""What follows from the stored prices and the recorded machines: what is unpriced, what is hidden, what has changed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from gpuledger.ledger.imports.price_keys import Key, Kind, Price
from gpuledger.model.gpus.models import model_of_instance_type, model_of_product

BEGINNING = datetime.min.replace(tzinfo=UTC)


class Series(NamedTuple):
    """What is stored under one key."""

    first_from: datetime
    last_from: datetime
    last_price: float


Stored = Mapping[Key, Series]


def keys_taken(kinds: Iterable[Kind], keys: Iterable[Key]) -> dict[Kind, list[Key]]:
    """The keys that apply to each kind, the winner first."""
    of_type = _by_type(keys)
    return {kind: sorted(filter(kind.takes, of_type[kind.instance_type.lower()]), key=kind.rank_of) for kind in kinds}


def unpriced(kinds: Sequence[Kind], stored: Stored) -> list[Kind]:
    """Those that lack a price for some part of their lives."""
    taken = keys_taken(kinds, stored)
    return [kind for kind in kinds if not any(stored[key].first_from <= kind.since for key in taken[kind])]


def to_fill_in(kinds: Sequence[Kind], stored: Stored) -> list[Price]:
    """A row for each unpriced kind, with a zone or GPUs only where its price can depend on them."""
    with_gpus = {kind.instance_type for kind in kinds if kind.gpus != 0}
    spot_zones = defaultdict(set)
    places: list[Kind | Key] = [*kinds, *stored]
    for each in places:
        if each.capacity_type == "spot" and each.zone:
            spot_zones[each.instance_type.lower(), each.region].add(each.zone.lower())
    rows = set()
    for kind in unpriced(kinds, stored):
        key = Key(kind.instance_type, kind.region, kind.capacity_type)
        name = kind.instance_type.lower()
        if kind.capacity_type == "spot" and len(spot_zones[name, kind.region] | spot_zones[name, None]) > 1:
            key = key._replace(zone=kind.zone)
        if kind.instance_type in with_gpus and not model_of_instance_type(kind.instance_type):
            # A model that an earlier release spelt otherwise could not be named in a file.
            nameable = kind.gpu_model and model_of_product(kind.gpu_model) == kind.gpu_model
            key = key._replace(gpu_model=kind.gpu_model if nameable else None, gpus=kind.gpus)
        rows.add(key)
    return [key.at(None) for key in sorted(rows, key=in_order)]


def hidden(new: Iterable[Key], earlier: Iterable[Key]) -> dict[Key, list[Key]]:
    """Each new key, with the earlier ones that win over it on some machine that both would apply to."""
    of_type = _by_type(earlier)
    found = {
        key: sorted(
            (other for other in of_type[key.instance_type] if other.rank < key.rank and _overlap(key, other)),
            key=in_order,
        )
        for key in new
    }
    return {key: winners for key, winners in found.items() if winners}


def merged(catalogs: Iterable[Sequence[Price]]) -> list[Price]:
    """Where two have a key, the first one's prices count."""
    found: dict[tuple[Key, datetime | None], Price] = {}
    for catalog in catalogs:
        taken = {key for key, _ in found}
        for price in catalog:
            if (key := price.key._replace(source="import")) not in taken:
                found.setdefault((key, price.valid_from), price)
    return list(found.values())


def changes(
    catalog: Iterable[Price], kinds: Sequence[Kind], stored: Stored, now: datetime, *, whole: bool = False
) -> Iterator[Price]:
    """What to store of a catalog: all of it, or the prices of these kinds. Time that had a price keeps it."""
    offered = defaultdict(list)
    for price in catalog:
        offered[price.key._replace(source="sync")].append(price)
    known = {key: series for key, series in stored.items() if key.source == "sync"}
    followed, taking_over = {*known, *(offered if whole else ())}, set[Key]()
    had = keys_taken(kinds, known)
    for kind, keys in keys_taken(kinds, offered).items():
        # A key that has held since the beginning leaves nothing to those behind it.
        undated = (place for place, key in enumerate(keys) if any(not row.valid_from for row in offered[key]))
        followed.update(keys[: next(undated, len(keys)) + 1])
        taking_over.update(key for key in keys if had[kind] and kind.rank_of(key) <= kind.rank_of(had[kind][-1]))
    for key in sorted(followed, key=in_order):
        # A zone that had its own price goes on winning, so it must follow when its region gets a single one.
        rows, series = offered.get(key) or offered.get(key._replace(zone=None), []), known.get(key)
        if any(row.valid_from for row in rows):
            later = [row for row in rows if not series or (row.valid_from or BEGINNING) > series.last_from]
            yield from (key.at(row.price_per_hour, row.valid_from) for row in later)
        elif rows and not (series and series.last_price == rows[0].price_per_hour):
            yield key.at(rows[0].price_per_hour, now if series or key in taking_over else None)


def in_order(key: Key) -> tuple[object, ...]:
    return (*(name or "" for name in key[:5]), -1 if key.gpus is None else key.gpus)


def _overlap(one: Key, other: Key) -> bool:
    # A zone's name mostly begins with its region's, so a key with only the zone is not in every region.
    for zoned, regional in ((one, other), (other, one)):
        if zoned.zone and not zoned.region and regional.region and not zoned.zone.startswith(regional.region):
            return False
    return all(None in pair or pair[0] == pair[1] for pair in zip(one[:-1], other[:-1], strict=True))


def _by_type(keys: Iterable[Key]) -> defaultdict[str, list[Key]]:
    of_type = defaultdict(list)
    for key in keys:
        of_type[key.instance_type].append(key)
    return of_type
