"""A GpuQuota's spec. The CRD has already refused what would not parse."""

from collections.abc import Mapping
from typing import NamedTuple

from gpuledger.model.gpu_models import model_of_product
from gpuledger.model.values import Json


class Limit(NamedTuple):
    amount: int
    percent: bool = False

    def gpus(self, cluster_gpus: int) -> int:
        return cluster_gpus * self.amount // 100 if self.percent else self.amount

    def __str__(self) -> str:
        return f"{self.amount}%" if self.percent else str(self.amount)


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.operator in ("In", "NotIn") else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class Match(NamedTuple):
    project: str | None = None
    domain: str | None = None
    namespaces: frozenset[str] = frozenset()
    selector: tuple[Requirement, ...] = ()
    gpu_model: str | None = None


class Quota(NamedTuple):
    name: str
    limit: Limit
    match: Match = Match()
    per_user: Limit | None = None
    per_project: Limit | None = None
    enforced: bool = True
    uid: str = ""
    generation: int = 0


def read_quota(body: Json) -> Quota:
    metadata, spec = body["metadata"], body["spec"]
    return Quota(
        name=metadata["name"],
        limit=_read_limit(spec["limit"]),
        match=_read_match(spec.get("match") or {}),
        per_user=_read_limit(spec["perUserLimit"]) if "perUserLimit" in spec else None,
        per_project=_read_limit(spec["perProjectLimit"]) if "perProjectLimit" in spec else None,
        enforced=spec.get("mode") != "Observe",
        uid=metadata.get("uid", ""),
        generation=metadata.get("generation", 0),
    )


def _read_limit(value: int | str) -> Limit:
    text = str(value)
    return Limit(int(text.removesuffix("%")), percent=text.endswith("%"))


def _read_match(match: Json) -> Match:
    selector = match.get("selector") or {}
    equal = [Requirement(key, "In", (value,)) for key, value in (selector.get("matchLabels") or {}).items()]
    others = [
        Requirement(rule["key"], rule["operator"], tuple(rule.get("values") or ()))
        for rule in selector.get("matchExpressions") or ()
    ]
    return Match(
        project=match.get("project"),
        domain=match.get("domain"),
        namespaces=frozenset(match.get("namespaces") or ()),
        selector=(*equal, *others),
        gpu_model=model_of_product(match["gpuModel"]) if match.get("gpuModel") else None,
    )
