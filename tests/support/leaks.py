"""Finds what an object still holds, with no list of its fields to keep up to date."""

from collections.abc import Collection


def items_in(thing, path="", seen=None):
    """The size of every container that is not empty, by its path, in `thing` and in gpuledger's objects inside it."""
    seen = set() if seen is None else seen
    if id(thing) in seen or isinstance(thing, tuple | str | frozenset):
        return {}
    seen.add(id(thing))
    found = {path: len(thing)} if isinstance(thing, Collection) and thing else {}
    if any(kind.__module__.startswith("gpuledger.") for kind in type(thing).__mro__):
        for name in getattr(thing, "__slots__", None) or getattr(thing, "__dict__", ()):
            found |= items_in(getattr(thing, name), f"{path}.{name}", seen)
    return found
