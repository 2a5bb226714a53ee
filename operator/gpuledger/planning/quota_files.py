"""Reads GpuQuotas from YAML as `kubectl get gpuquota -o yaml` prints it, or as `kubectl apply` takes it."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from gpuledger.errors import UserError
from gpuledger.model.quotas.quota import Quota, read_quota
from gpuledger.model.values import Json
from gpuledger.planning.schema import problems_of

API_VERSION = "gpuledger.io/v1"
MAX_BYTES = 8 * 2**20
MAX_VALUES = 500_000
_DEEPEST = 100
_PROBLEMS_SHOWN = 5


class _KubectlLoader(yaml.SafeLoader):
    """To kubectl `1:30` and dates are text, `y` and `n` are booleans, and `1e3` and `8.0` are whole numbers."""

    def construct_number(self, node: yaml.ScalarNode) -> float | str:
        if ":" in node.value:
            return str(node.value)
        number = self.construct_yaml_int(node) if node.tag.endswith("int") else self.construct_yaml_float(node)
        return int(number) if number % 1 == 0 else number


_KubectlLoader.bool_values = {**yaml.SafeLoader.bool_values, "y": True, "n": False}
_KubectlLoader.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("^[yYnN]$"), list("yYnN"))
_KubectlLoader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^\d+(\.\d*)?[eE][-+]?\d+$"), None)
_KubectlLoader.add_constructor("tag:yaml.org,2002:int", _KubectlLoader.construct_number)
_KubectlLoader.add_constructor("tag:yaml.org,2002:float", _KubectlLoader.construct_number)
_KubectlLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


def read_quotas(data: bytes, file: str) -> list[Quota]:
    """Objects of other kinds are passed over, so that the output of kustomize will do."""
    if len(data) > MAX_BYTES:
        raise UserError(f"{file} is larger than {MAX_BYTES // 2**20} MiB.")
    try:
        _check_size(data, file)
        bodies = [body for document in yaml.load_all(data, _KubectlLoader) for body in _quotas_in(document, file)]
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"{file} is not YAML: {' '.join(str(error).split())}") from None
    if not bodies:
        raise UserError(f"{file} holds no GpuQuota. `kubectl get gpuquota -o yaml` and `gpuledger suggest` print some.")
    problems = [f"{_title(body, at)}: {each}" for at, body in enumerate(bodies, 1) for each in problems_of(body)]
    if problems:
        more = [f"And {len(problems) - _PROBLEMS_SHOWN} more."] if len(problems) > _PROBLEMS_SHOWN else []
        raise UserError("\n  ".join([f"The API server would refuse {file}.", *problems[:_PROBLEMS_SHOWN], *more]))
    quotas: dict[str, Quota] = {}
    for body in bodies:
        quota = read_quota({"metadata": {"name": body["metadata"]["name"]}, "spec": _as_stored(body["spec"])})
        if quotas.setdefault(quota.name, quota) != quota:
            raise UserError(f'{file} has two GpuQuotas named "{quota.name}". Remove or rename one.')
    return list(quotas.values())


def _check_size(data: bytes, file: str) -> None:
    """Before anything is built: a few aliases can stand for billions of values. A long text counts as several."""
    values, sizes = 0, dict[str | None, int]()
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(data, yaml.CSafeLoader):
        if isinstance(event, yaml.AliasEvent):
            values += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 64
            values += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        if len(opened) > _DEEPEST:
            raise UserError(f"{file} is nested more than {_DEEPEST} deep. Check its brackets.")
        if values > MAX_VALUES:
            raise UserError(f"{file} has more than {MAX_VALUES:,} values, with its aliases written out.")


def _quotas_in(document: Any, file: str) -> Iterator[Json]:
    if document is None:
        return
    if not (isinstance(document, dict) and isinstance(kind := document.get("kind"), str)):
        raise UserError(f"{file} holds something with no `kind`. A quota begins with its apiVersion and kind.")
    if kind.endswith("List") and isinstance(items := document.get("items"), list):
        for item in items:
            yield from _quotas_in(item, file)
    elif (document.get("apiVersion"), kind) == (API_VERSION, "GpuQuota"):
        yield document
    elif kind.lower() == "gpuquota" or str(document.get("apiVersion")).startswith("gpuledger"):
        raise UserError(f"{file} has a {kind} of {document.get('apiVersion')}. Write GpuQuota and {API_VERSION}.")


def _as_stored(value: Any) -> Any:
    """Any null that is left has passed the rules, so the API server would drop it."""
    if isinstance(value, dict):
        return {str(key): _as_stored(each) for key, each in value.items() if each is not None}
    return list(map(_as_stored, value)) if isinstance(value, list) else value


def _title(body: Json, position: int) -> str:
    name = body["metadata"].get("name") if isinstance(body.get("metadata"), dict) else None
    return f'GpuQuota "{name}"' if name and isinstance(name, str) else f"GpuQuota number {position}"
