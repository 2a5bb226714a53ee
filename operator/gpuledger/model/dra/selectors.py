"""What a DRA selector surely demands of a device, read from its CEL without running it.

Only plain conditions that are joined by `&&` are read. Leaving out the rest can only let more devices match, which is
the safe side for "the most that it could be". No user's program or pattern is ever run.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from gpuledger.model.values import Json

_TEXT = r"""(?:'[^']*'|"[^"]*")"""
_TOKEN = re.compile(rf"{_TEXT}|&&|\|\||[?()\[\]{{}}]")
_CONDITION = re.compile(
    rf"device\.(?:driver|attributes\[{_TEXT}\](?:\.(?P<field>\w+)|\[(?P<key>{_TEXT})\]))(?:\s*\.lowerAscii\(\))?\s*"
    rf"(?:==\s*(?P<one>{_TEXT})|in\s*\[(?P<many>(?:\s*{_TEXT}\s*,?)+)\s*\]"
    rf"|\.(?P<method>contains|startsWith|endsWith|matches)\((?P<part>{_TEXT})\))"
)
_PLAIN_PATTERN = re.compile(r"(?:\(\?i\))?\^?(?:\.\*)?([\w -]+)(?:\.\*)?\$?")
_HARD_TO_SPLIT = ("\\", "//", "'''", '"""')
_DEEPEST = 8


class Condition(NamedTuple):
    trait: str
    """`driver`, or the name of an attribute."""
    values: tuple[str, ...]
    partial: bool = False

    def allows(self, traits: Mapping[str, str]) -> bool:
        if self.trait not in traits:
            return True
        found = traits[self.trait].lower()
        return any(value.lower() in found if self.partial else value.lower() == found for value in self.values)


Selector = tuple[Condition, ...]


def read_selector(selectors: list[Json] | None) -> Selector:
    expressions = ((each.get("cel") or {}).get("expression") or "" for each in selectors or ())
    return tuple(condition for expression in expressions for condition in _conditions(expression))


def values_of(selector: Selector, trait: str) -> list[str]:
    return [value for condition in selector if condition.trait == trait for value in condition.values]


@lru_cache(maxsize=256)
def _conditions(expression: str) -> Selector:
    if any(text in expression for text in _HARD_TO_SPLIT):
        return ()
    return tuple(filter(None, map(_condition, _conjuncts(expression, _DEEPEST))))


def _conjuncts(expression: str, levels_left: int) -> Iterator[str]:
    """The parts that must all be true. There are none beside an `||` or a `?`."""
    depth, start, parts = 0, 0, []
    for token in _TOKEN.finditer(expression):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth < 0 or (depth == 0 and token[0] in ("||", "?")):
            return
        if depth == 0 and token[0] == "&&":
            parts.append(expression[start : token.start()])
            start = token.end()
    for part in map(str.strip, (*parts, expression[start:])):
        if levels_left and part.startswith("(") and part.endswith(")"):
            yield from _conjuncts(part[1:-1], levels_left - 1)
        else:
            yield part


def _condition(text: str) -> Condition | None:
    if not (match := _CONDITION.fullmatch(text)):
        return None
    trait = match["field"] or (match["key"] or "'driver'")[1:-1]
    if not match["method"]:
        return Condition(trait, tuple(value[1:-1] for value in re.findall(_TEXT, match["one"] or match["many"])))
    if match["method"] != "matches":
        return Condition(trait, (match["part"][1:-1],), partial=True)
    plain = _PLAIN_PATTERN.fullmatch(match["part"][1:-1])
    return Condition(trait, (plain[1],), partial=True) if plain else None
