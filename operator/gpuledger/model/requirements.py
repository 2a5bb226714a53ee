"""One rule of a label selector, for pods and for nodes."""

from collections.abc import Mapping
from typing import NamedTuple

from gpuledger.model.values import Json, whole


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds(self, labels: Mapping[str, str]) -> bool:
        if self.operator in ("Gt", "Lt"):
            value, bound = whole(labels.get(self.key)), whole("".join(self.values))
            return (
                value is not None and bound is not None and (value > bound if self.operator == "Gt" else value < bound)
            )
        found = labels.get(self.key) in self.values if self.operator in ("In", "NotIn") else self.key in labels
        return found == (self.operator in ("In", "Exists"))

    def to_json(self) -> Json:
        return {"key": self.key, "operator": self.operator} | ({"values": list(self.values)} if self.values else {})


def read_requirements(equal: Json | None, expressions: list[Json] | None) -> tuple[Requirement, ...]:
    return (
        *(Requirement(key, "In", (value,)) for key, value in (equal or {}).items()),
        *(Requirement(rule["key"], rule["operator"], tuple(rule.get("values") or ())) for rule in expressions or ()),
    )
