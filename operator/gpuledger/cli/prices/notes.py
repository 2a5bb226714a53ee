"""What a person should know after an import or a sync, above all where it had no effect."""

from collections.abc import Iterator, Sequence

from gpuledger.formats.periods import minute
from gpuledger.formats.wording import counted
from gpuledger.ledger.imports.price_keys import Key, Kind, Price, is_zone_id
from gpuledger.ledger.imports.price_rules import BEGINNING, Stored, hidden, keys_taken, to_fill_in, unpriced

_SHOWN = 5


def on_import(new: Sequence[Price], before: Stored) -> Iterator[str]:
    last_from = {price.key: price.valid_from or BEGINNING for price in sorted(new, key=_time)}
    limits = [
        f"{_named(key)} cannot affect the machines of a more exact row: {_listed(winners)}."
        for key, winners in hidden(last_from, before.keys() - last_from.keys()).items()
    ]
    limits += [
        f"{_named(key)} has a later row, which still holds from {minute(before[key].last_from)} UTC."
        for key in last_from
        if key in before and before[key].last_from > last_from[key]
    ]
    yield from limits[:_SHOWN]
    if len(limits) > _SHOWN:
        yield f"The like holds for {counted(len(limits) - _SHOWN, 'more price')}."
    if limits:
        yield "To change those rows too, edit the output of `gpuledger prices list -o csv` and import it."


def on_catalog(catalog: Sequence[Price], kinds: Sequence[Kind], stored: Stored) -> Iterator[str]:
    offered = keys_taken(kinds, {price.key for price in catalog})
    if own := {key: None for kind, key in _winners(kinds, stored) if key.source == "import" and offered[kind]}:
        yield f"Your imported prices still win: {_listed(list(own))}."


def on_sync(catalog: Sequence[Price], kinds: Sequence[Kind], stored: Stored) -> Iterator[str]:
    if not kinds:
        yield "No machine with an instance type has been recorded yet, so there is nothing to follow."
    offered = keys_taken(kinds, {price.key for price in catalog})
    if stale := {key: None for kind, key in _winners(kinds, stored) if key.source == "sync" and not offered[kind]}:
        yield f"Not in what was read, so the last price holds: {_listed(list(stale))}."


def on_unpriced(kinds: Sequence[Kind], stored: Stored) -> Iterator[str]:
    if missing := to_fill_in(kinds, stored):
        yield f"Still unpriced: {counted(len(missing), 'kind')} of machine. See `gpuledger prices missing`."


def on_causes(kinds: Sequence[Kind], stored: Stored, offered: Sequence[Price] = ()) -> Iterator[str]:
    """Why a machine has no price, or only a rough one, although its type has prices."""
    names = {kind.instance_type.lower() for kind in kinds}
    keys = [key for key in (*stored, *(price.key for price in offered)) if key.instance_type in names]
    by_zone_id = {(key.instance_type, key.region) for key in keys if is_zone_id(key.zone)}
    if any(
        (kind.instance_type.lower(), kind.region) in by_zone_id and not (taken and taken[0].zone)
        for kind, taken in keys_taken(kinds, stored).items()
        if kind.capacity_type == "spot" and not kind.zone_id
    ):
        yield (
            "Some spot machines lack the label topology.k8s.aws/zone-id, so a catalog can give them only the mean of "
            "their region's zones. For their own zone's prices, import `aws ec2 describe-spot-price-history`."
        )
    priced_types = {key.instance_type for key in keys}
    lacking = (kind for kind in unpriced(kinds, stored) if kind.instance_type.lower() in priced_types)
    if any(kind.capacity_type in (None, "reserved") for kind in lacking):
        yield "A machine that is reserved, or whose capacity type is unknown, takes no on-demand or spot price."


def _winners(kinds: Sequence[Kind], stored: Stored) -> list[tuple[Kind, Key]]:
    return [(kind, keys[0]) for kind, keys in keys_taken(kinds, stored).items() if keys]


def _time(price: Price) -> float:
    return (price.valid_from or BEGINNING).timestamp()


def _listed(keys: Sequence[Key]) -> str:
    more = f"; and {len(keys) - _SHOWN:,} more" if len(keys) > _SHOWN else ""
    return "; ".join(map(_named, keys[:_SHOWN])) + more


def _named(key: Key) -> str:
    gpus = key.gpu_model if key.gpus is None else counted(key.gpus, key.gpu_model or "GPU")
    details = [key.region, key.zone, key.capacity_type, gpus]
    return f"{key.instance_type} ({', '.join(filter(None, details)) or 'anywhere'})"
