"""The ResourceClaims that a pod names, and what they come to for it. The pod alone shows neither class nor count."""

from typing import NamedTuple

from gpuledger.model.gpus.parts import Part
from gpuledger.model.values import Json, shared


class Reference(NamedTuple):
    entry: str
    """Its name in the pod's own list."""
    claim: str | None
    """None until the claim has been made from its template."""
    template: str | None


class PodClaims(NamedTuple):
    references: tuple[Reference, ...]
    extended: str | None
    """The claim that the scheduler made for its containers' requests. Those are counted already."""
    tolerations: tuple[Json, ...]
    """Its own, while it is held. A patch that adds one has to repeat them."""


class Claimed(NamedTuple):
    """What a pod's claims add to it."""

    gpus: int = 0
    """Without those that another pod carries."""
    cards: float | None = None
    """None until they are allocated."""
    requested_cards: float | None = None
    """What the scheduler gave for its containers' requests."""
    parts: tuple[Part, ...] = ()
    requested_parts: tuple[Part, ...] = ()
    """The same two, where their cost depends on who else is on the cards."""
    is_for_gpus: bool = False
    is_fixed: bool = True
    """Neither an allocation nor another pod's end can change the count."""
    is_unknown: bool = False
    """The pod has ended, and took the claims that would tell the count with it."""
    follows: bool = False
    """Another pod carries a claim that it uses."""
    has_its_own: bool = True
    """It carries GPUs that no other pod uses."""
    awaits: str | None = None
    """Why it cannot join the queue yet."""
    models: tuple[str, ...] = ()
    tolerations: tuple[Json, ...] = ()
    """Those that it gets with its release."""


def read_pod_claims(body: Json, *, is_gated: bool) -> PodClaims | None:
    spec, status = body["spec"], body.get("status") or {}
    if "resourceClaims" not in spec and "extendedResourceClaimStatus" not in status:
        return None
    made = {each["name"]: each.get("resourceClaimName") for each in status.get("resourceClaimStatuses") or ()}
    references = tuple(
        Reference(
            shared(each["name"]),
            each.get("resourceClaimName") or made.get(each["name"]),
            each.get("resourceClaimTemplateName"),
        )
        for each in spec.get("resourceClaims") or ()
        if made.get(each["name"], True)  # A status with no claim says that none was needed.
    )
    # One claim under two names is still one.
    references = tuple({each.claim or each.entry + "/": each for each in references}.values())
    extended = (status.get("extendedResourceClaimStatus") or {}).get("resourceClaimName")
    return PodClaims(references, extended, tuple(spec.get("tolerations") or ()) if is_gated else ())
