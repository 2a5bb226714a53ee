"""What a request wants of the nodes."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from gpuledger.model.nodes.node import CORDONED, NOT_READY, UNREACHABLE, Quantities
from gpuledger.model.pods.constraints import Constraints, Toleration
from gpuledger.model.pods.footprint import Footprint
from gpuledger.model.requests import UNNAMED, Request

_ANY_OUTAGE = tuple(Toleration(key, None, "") for key in (CORDONED.key, NOT_READY.key, UNREACHABLE))


class Want(NamedTuple):
    """Of one pod."""

    gpus: int
    needs: Quantities
    """What must be free. A kind of GPU comes first."""
    takes: Quantities
    """Its GPUs count both by name and among the node's unnamed ones, which stand for all."""
    constraints: Constraints | None
    models: tuple[str, ...]
    """In lower case. With none, its constraints alone decide."""
    priority: int
    footprint: Footprint

    def after_outages(self) -> "Want":
        """As if cordoned and unready nodes were back."""
        own = self.constraints or Constraints()
        return self._replace(constraints=own._replace(tolerations=own.tolerations + _ANY_OUTAGE))


class Wants(NamedTuple):
    """Of a pod, or of the members that its group still lacks."""

    pods: tuple[tuple[Want, int], ...]
    """With how many there are of each. The first is the one to be released."""
    hardware: tuple[str, ...] = ()
    """The quotas that tell whether its nodes are fixed."""
    choices: tuple[str | None, ...] = (None,)
    """The models that it could have."""
    topology: str | None = None
    within: str | None = None
    """The value of that label, once the group has started."""
    has_started: bool = False

    @property
    def first(self) -> Want:
        return self.pods[0][0]

    def first_alone(self) -> "Wants":
        return self._replace(pods=((self.first, 1),))

    def with_first(self, want: Want) -> "Wants":
        (_, count), *others = self.pods
        return self._replace(pods=((want, count), *others))

    def also_within(self, volumes: Iterable[Constraints]) -> "Wants":
        """Those of the first pod are taken to hold for all."""
        wants = self
        for each in volumes:
            pods = (
                (want._replace(constraints=(want.constraints or Constraints()).meeting(each)), n)
                for want, n in wants.pods
            )
            wants = wants._replace(pods=tuple(pods))
        return wants

    def on_model(self, model: str | None) -> "Wants":
        if model is None:
            return self
        return self._replace(pods=tuple((want._replace(models=(model.casefold(),)), n) for want, n in self.pods))


def want_of(request: Request, model: str | None = None) -> Want:
    footprint = request.footprint
    is_in_its_constraints = footprint.constraints and footprint.has_whole_gpus
    models = (model,) if model is not None else () if is_in_its_constraints else request.gpu_models
    return _want(request.gpus, request.amounts, footprint, models, request.priority)


@lru_cache(maxsize=4096)
def with_amounts(want: Want, amounts: tuple[int, ...]) -> Want:
    """Of what it takes besides GPUs, which comes last in `needs` and `takes`."""
    others = tuple((name, amount) for (name, _), amount in zip(want.footprint.takes, amounts, strict=True))
    needs, takes = ((*each[: len(each) - len(others)], *others) for each in (want.needs, want.takes))
    return want._replace(needs=needs, takes=takes, footprint=want.footprint._replace(takes=others))


def without_amounts(want: Want) -> Want:
    return with_amounts(want, (0,) * len(want.footprint.takes))


@lru_cache(maxsize=4096)
def _want(gpus: int, amounts: Quantities, footprint: Footprint, models: tuple[str, ...], priority: int) -> Want:
    by_name = amounts if amounts and footprint.has_whole_gpus else ((UNNAMED, gpus),)
    needs, takes = (*by_name, *footprint.takes), ((UNNAMED, gpus), *amounts, *footprint.takes)
    return Want(gpus, needs, takes, footprint.constraints, tuple(map(str.casefold, models)), priority, footprint)
