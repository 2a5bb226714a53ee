"""Checks a GpuQuota with no API server, by the CRD's own schema and CEL rules."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any

import cel
import yaml
from jsonschema import Draft4Validator, FormatChecker
from jsonschema.protocols import Validator

from gpuledger.bundled import CRD
from gpuledger.model.values import Json

_DATE_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII | re.IGNORECASE)
_NAME = re.compile(r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_FUNCTIONS = {
    "trim": str.strip,
    "replace": str.replace,
    "sum": sum,
    "findAll": lambda text, pattern: re.findall(pattern, text),
    "find": lambda text, pattern: re.findall(pattern, text)[0],
}
_UNLESS_STORED = "oldSelf == optional.of(self) || "
_SIZES = {"maxLength": "characters", "maxItems": "items", "maxProperties": "fields"}


def problems_of(body: Json) -> list[str]:
    """Unknown fields count, as they do for `kubectl apply`. The status does not, since the API server drops it."""
    name = body["metadata"].get("name") if isinstance(body.get("metadata"), dict) else None
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        return ["metadata.name must be a name of lower-case letters, digits, - and ."]
    schema = _schema()
    given = {key: value for key, value in body.items() if key != "status"} | {"metadata": {"name": name}}
    misfits = map(_in_words, _validator().iter_errors(given))
    # The rules take the types for granted.
    return list(dict.fromkeys(misfits)) or list(_broken_rules(given, schema, ""))


@cache
def _schema() -> Json:
    (version,) = yaml.safe_load(CRD.read_bytes())["spec"]["versions"]
    schema: Json = version["schema"]["openAPIV3Schema"]
    schema["properties"]["metadata"]["properties"] = {"name": {"type": "string"}}
    return schema


@cache
def _validator() -> Validator:
    formats = FormatChecker(())
    formats.checks("date-time")(lambda value: not isinstance(value, str) or bool(_moment(value)))
    return Draft4Validator(_as_json_schema(_schema()), format_checker=formats)


def _as_json_schema(schema: Json, *, optional: bool = False) -> Json:
    """The API server drops an optional field that is null, and kubectl refuses an unknown one."""
    types = [schema["type"]] if "type" in schema else ["integer", "string"]
    plain = schema | {"type": [*types, "null"] if optional or schema.get("nullable") else types}
    if "properties" in schema:
        required, fields = schema.get("required", ()), schema["properties"].items()
        plain["properties"] = {key: _as_json_schema(each, optional=key not in required) for key, each in fields}
        plain["additionalProperties"] = False
    if "additionalProperties" in schema:
        plain["additionalProperties"] = _as_json_schema(schema["additionalProperties"], optional=True)
    if "items" in schema:
        plain["items"] = _as_json_schema(schema["items"])
    if "enum" in schema:
        plain["enum"] = [*schema["enum"], None]
    if "pattern" in schema:  # As Go reads it.
        plain["pattern"] = "(?a)" + schema["pattern"].replace("$", r"\Z")
    return plain


def _in_words(error: Any) -> str:
    """The library's own messages quote the whole value, however large."""
    path, expected = "".join(f"[{key}]" if type(key) is int else f".{key}" for key in error.path), error.validator_value
    match error.validator:
        case "additionalProperties":
            path += f".{next(key for key in error.instance if key not in error.schema['properties'])}"
            problem = "is an unknown field (check the spelling and the indentation)"
        case "type":
            hint = "; put it in quotes" if expected[0] == "string" and isinstance(error.instance, int | float) else ""
            problem = f"must be of type {' or '.join(each for each in expected if each != 'null')}{hint}"
        case "required":
            problem = f"needs {' and '.join(key for key in expected if key not in error.instance)}"
        case "enum":
            problem = f"must be one of {', '.join(filter(None, expected))}"
        case "pattern":
            problem = error.schema["x-kubernetes-validations"][0]["message"]
        case "format":
            problem = 'must be a time such as "2027-01-04T08:00:00Z"'
        case size:
            problem = f"may have at most {expected} {_SIZES[size]}"
    return f"{path.removeprefix('.')} {problem}".lstrip()


def _parts(value: Any, schema: Json, path: str) -> Iterator[tuple[Any, Any, Json | None, str]]:
    """Each with its key, its schema and its path. A null field that is not `nullable` is dropped."""
    if isinstance(value, list):
        yield from ((index, each, schema["items"], f"{path}[{index}]") for index, each in enumerate(value))
    elif isinstance(value, dict):
        for key, each in value.items():
            own = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
            if each is not None or not own or own.get("nullable"):
                yield key, each, own, f"{path}.{key}".removeprefix(".")


def _moment(text: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text.upper()) if _DATE_TIME.fullmatch(text) else None
    return None


def _broken_rules(value: Any, schema: Json, path: str) -> Iterator[str]:
    """The innermost only, since a rule that compares two fields has no answer while one of them is wrong."""
    parts = [(part, own, where) for _, part, own, where in _parts(value, schema, path) if own and part is not None]
    if inner := [problem for part in parts for problem in _broken_rules(*part)]:
        yield from inner
        return
    for check in schema.get("x-kubernetes-validations", ()):
        if not _holds(check["rule"], _as_rules_see(value, schema)):
            yield f"{(path + check.get('fieldPath', '')).removeprefix('.')}: {check['message']}"


def _as_rules_see(value: Any, schema: Json) -> Any:
    if isinstance(value, list):
        return [_as_rules_see(each, schema["items"]) for each in value]
    if isinstance(value, dict):
        # To the API server, a null field adds to its object's size, and has() does not find it.
        return {
            f"{key} is null" if each is None else str(key): each is None or _as_rules_see(each, own or {})
            for key, each, own, _ in _parts(value, schema, "")
        }
    return _moment(value) if schema.get("format") == "date-time" else value


def _holds(rule: str, value: Any) -> bool:
    """A rule that cannot be evaluated refuses, as on the API server."""
    try:
        return _program(rule).execute({"self": value, **_FUNCTIONS}) is True
    except (RuntimeError, ValueError, TypeError, ArithmeticError):
        return False


@cache
def _program(rule: str) -> cel.Program:
    # These classes are ASCII to the API server, and Unicode to this library.
    return cel.compile(rule.removeprefix(_UNLESS_STORED).replace(r"\\d", "[[:digit:]]").replace(r"\\w", "[[:word:]]"))
