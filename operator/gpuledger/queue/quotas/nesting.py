"""Which quota is in which pool, as far as their `pool` fields make a tree."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal

from gpuledger.model.quotas.quota import Match, Quota

MAX_DEPTH = 4
"""Pools above a team."""

Misfit = Literal["NoSuchQuota", "Cycle", "TooDeep"]
"""Why a quota is in no pool although it names one. It is still a limit."""


def misfit_of(quota: Quota, quotas: Mapping[str, Quota]) -> Misfit | None:
    if not quota.pool:
        return None
    above: list[str] = []
    name = quota.pool
    while name in quotas and name not in above:
        if name == quota.name:
            return "Cycle"
        if len(above) == MAX_DEPTH:
            return "TooDeep"
        above.append(name)
        name = quotas[name].pool or ""
    return None if above else "NoSuchQuota"


def departments_without_match(quotas: Mapping[str, Quota]) -> set[str]:
    """They have their members' pods, and not all that there are.

    So has one with no members yet, or it would take the pods of the others in its pool.
    """
    members = Counter(each.pool for each in quotas.values() if each.pool in quotas)
    nested = (each for each in quotas.values() if each.pool and each.match == Match())
    return {each.name for each in nested if members[each.name] or members[each.pool] > 1}


def covering(matched: list[Quota], without_match: set[str], quotas: Mapping[str, Quota]) -> list[Quota]:
    """Leaves out each of those departments that has none of the others below it."""
    empty = set(without_match)
    names: Iterable[str | None] = (quota.pool for quota in matched if quota.name not in without_match)
    for name in names if empty else ():
        while name in empty:
            empty.remove(name)
            name = quotas[name].pool
    return [quota for quota in matched if quota.name not in empty]
