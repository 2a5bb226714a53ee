from typing import NamedTuple

from gpuledger.model import names
from gpuledger.model.values import Json


class Namespace(NamedTuple):
    project: str | None = None
    exempt: bool = False


def read_namespace(body: Json) -> Namespace:
    labels = body["metadata"].get("labels") or {}
    return Namespace(project=labels.get(names.PROJECT) or None, exempt=labels.get(names.EXEMPT) == "true")
