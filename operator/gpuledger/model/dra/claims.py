"""A ResourceClaim as a record, and the GPUs that it stands for."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuledger.model.dra.devices import capacities
from gpuledger.model.dra.inventory import Inventory
from gpuledger.model.dra.selectors import Selector, read_selector, values_of
from gpuledger.model.gpus.models import model_of_product
from gpuledger.model.gpus.parts import Part
from gpuledger.model.values import Json, shared


class Choice(NamedTuple):
    name: str
    """As an allocation spells it: `REQUEST`, or `REQUEST/ALTERNATIVE`."""
    device_class: str
    selector: Selector
    how_many: int | None
    """None for all that match."""


class Result(NamedTuple):
    request: str
    driver: str
    pool: str
    device: str
    consumed: tuple[tuple[str, float], ...]
    """Of a device that several claims can share."""


class Claim(NamedTuple):
    requests: tuple[tuple[Choice, ...], ...]
    """The alternatives of each. Access for monitoring takes a device from nobody, and is left out."""
    results: tuple[Result, ...] | None = None
    """None until it is allocated."""


class Ask(NamedTuple):
    gpus: int = 0
    cards: float | None = None
    """None until it is allocated."""
    is_fixed: bool = True
    """Its allocation is sure to have this count."""
    takes_all: bool = False
    """The count follows the largest node."""
    models: frozenset[str] = frozenset()
    drivers: frozenset[str] = frozenset()
    parts: tuple[Part, ...] = ()
    """Only where its cost depends on who else is on its cards."""


def read_claim(body: Json) -> Claim:
    allocation = (body.get("status") or {}).get("allocation")
    if allocation is None:
        return Claim(_read_requests(body["spec"]))
    results = (each for each in (allocation.get("devices") or {}).get("results") or () if not each.get("adminAccess"))
    return Claim(_read_requests(body["spec"]), tuple(map(_read_result, results)))


def read_template(body: Json) -> Claim:
    return Claim(_read_requests(body["spec"].get("spec") or {}))


def ask_of(claim: Claim, inventory: Inventory) -> Ask:
    """The most that it could be until it is allocated, and then what it was given."""
    selectors = {
        choice.name: selector
        for request in claim.requests
        for choice in request
        if (selector := inventory.gpu_selector(choice.device_class, choice.selector)) is not None
    }

    def most(choice: Choice) -> int:
        return (choice.how_many or inventory.most(selectors[choice.name])) if choice.name in selectors else 0

    counts = [set(map(most, request)) for request in claim.requests]
    takes_all = any(
        not choice.how_many and choice.name in selectors for request in claim.requests for choice in request
    )
    ask = Ask(
        gpus=sum(map(max, counts)),
        is_fixed=not takes_all and all(len(each) == 1 for each in counts),
        takes_all=takes_all,
        models=frozenset(model for selector in selectors.values() for model in _models_in(selector)),
        drivers=frozenset(driver for selector in selectors.values() for driver in values_of(selector, "driver")),
    )
    if claim.results is None:
        return ask
    given = [each for each in claim.results if each.request in selectors or inventory.is_gpu_driver(each.driver)]
    ask = ask._replace(gpus=len(given), takes_all=False)
    if (parts := _parts(given, inventory)) is None:
        return ask
    crowded = any(part.card for part in parts)
    return ask._replace(cards=sum(part.share or 1 for part in parts), parts=parts if crowded else ())


def _parts(given: Sequence[Result], inventory: Inventory) -> tuple[Part, ...] | None:
    """None while a device is in no slice, as when its driver restarts."""
    parts = []
    for result in given:
        if not (device := inventory.device(result.driver, result.pool, result.device)):
            return None
        taken = dict(result.consumed)
        shares = {taken[name] / total for name, total in device.capacity if total and taken.get(name)}
        # With no size, or with several, the claims on one card can add up to more than the card.
        card = device.card if device.capacity and len(shares) != 1 else None
        parts.append(Part(1, share=device.share * min(max(shares, default=1), 1), card=card))
    return tuple(parts)


def _models_in(selector: Selector) -> list[str]:
    named = [(value, each.partial) for each in selector if each.trait == "productName" for value in each.values]
    # An unknown product keeps its spelling, so another word in front shows whether a fragment names a model.
    return [
        model_of_product(value)
        for value, partial in named
        if not partial or model_of_product(f"any {value}") == model_of_product(value)
    ]


def _read_requests(spec: Json) -> tuple[tuple[Choice, ...], ...]:
    requests = map(_read_choices, (spec.get("devices") or {}).get("requests") or ())
    return tuple(filter(None, requests))


def _read_choices(request: Json) -> tuple[Choice, ...]:
    if exactly := request.get("exactly"):
        return () if exactly.get("adminAccess") else (_read_choice(request["name"], exactly),)
    return tuple(
        _read_choice(f"{request['name']}/{each['name']}", each) for each in request.get("firstAvailable") or ()
    )


def _read_choice(name: str, asked: Json) -> Choice:
    """A mode that a later Kubernetes may add is taken to ask for as much as `All`."""
    count = (asked.get("count") or 1) if asked.get("allocationMode", "ExactCount") == "ExactCount" else None
    return Choice(shared(name), shared(asked["deviceClassName"]), read_selector(asked.get("selectors")), count)


def _read_result(result: Json) -> Result:
    names = (shared(result[key]) for key in ("request", "driver", "pool", "device"))
    return Result._make((*names, capacities(result.get("consumedCapacity") or {})))
