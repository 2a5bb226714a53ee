"""Who pays for idle machines. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import fsum
from typing import NamedTuple

from gpuledger.answers.cost.keys import IdleRule
from gpuledger.answers.cost.sums import Amounts, Idle, MachineKind, Part, Question
from gpuledger.answers.cost.teams import Member, Standings
from gpuledger.answers.cost.terms import Owner
from gpuledger.answers.grouping import grouped


class Spent(NamedTuple):
    """What one period's lines are made of."""

    parts: Sequence[Part] = ()
    idle: Sequence[Amounts] = ()


def spent(rule: IdleRule, parts: list[Part], idle: Iterable[Idle], standings: Standings, question: Question) -> Spent:
    """Everyone's parts decide the shares, so that a filter changes none. Those that it chose are returned."""
    by_kind = grouped(idle, lambda each: each.kind)
    left = {kind: Amounts.of(each.amounts for each in own) for kind, own in by_kind.items()}
    paying = [part for part in parts if part.amounts.cost]
    if rule == "share":
        parts = [*parts, *_by_cost(paying, left)]
    elif rule == "guarantee":
        parts = [*parts, *_by_guarantee(paying, left, standings, question)]
    return Spent([part for part in parts if part.is_chosen], list(left.values()) if question.is_on_everyone else [])


def _by_cost(paying: Sequence[Part], left: dict[MachineKind, Amounts]) -> Iterator[Part]:
    """Where no task on a kind of machine cost anything, there is nobody to charge, and its idle cost is left."""
    for kind, own in grouped(paying, lambda part: part.kind).items():
        if kind in left:
            yield from _spread(left.pop(kind), own)


def _by_guarantee(
    paying: Sequence[Part], left: dict[MachineKind, Amounts], standings: Standings, question: Question
) -> Iterator[Part]:
    """Each unused GPU-hour of a guarantee pays for one idle GPU-hour of its model, as far as there were so many."""
    claims: dict[MachineKind, dict[Member, float]] = defaultdict(dict)
    for member, gpu_hours in _unused(standings).items():
        claims[member.cluster, member.gpu_model and member.gpu_model.casefold()][member] = gpu_hours
    unclaimed = {kind: idle.gpu_hours for kind, idle in left.items()}
    of_team = grouped(paying, lambda part: (part.kind[0], part.owner.pool, part.owner.team))
    for (cluster, model), members in sorted(claims.items(), key=lambda each: each[0][1] is None):
        kinds = [kind for kind in left if kind[0] == cluster and model in (None, (kind[1] or "").casefold())]
        claimed, available = fsum(members.values()), fsum(unclaimed[kind] for kind in kinds)
        for kind in (kind for kind in kinds if unclaimed[kind]):
            fraction, idle = min(claimed / available, 1), left[kind]
            left[kind] = _times(idle, 1 - fraction)
            unclaimed[kind] *= 1 - fraction
            for member, gpu_hours in members.items():
                own = of_team.get((cluster, member.pool, member.name)) or [_without_tasks(member, kind, question)]
                yield from _spread(_times(idle, fraction * gpu_hours / claimed), own)


def _unused(standings: Standings) -> dict[Member, float]:
    """A department answers only for what it did not pass on to its teams."""
    of_teams: dict[tuple[str, str], float] = defaultdict(float)
    for member, hours in standings.items():
        of_teams[member.cluster, member.pool] += hours.unused
    own = {member: hours.unused - of_teams[member.cluster, member.name] for member, hours in standings.items()}
    return {member: gpu_hours for member, gpu_hours in own.items() if gpu_hours > 1e-9}


def _without_tasks(member: Member, kind: MachineKind, question: Question) -> Part:
    """For a team that ran nothing, with the keys that its quota tells."""
    known = {
        "team": member.name,
        "pool": member.pool,
        "project": member.project,
        "cluster": kind[0],
        "gpu-model": kind[1],
    }
    scope = question.scope
    is_chosen = scope.user is None and scope.workflow is None and scope.project in (None, member.project)
    owner = Owner(member.name, member.pool, (member.name,))
    return Part(is_chosen, tuple(map(known.get, question.by)), None, kind, owner, Amounts(cost=1))


def _spread(idle: Amounts, parts: Sequence[Part]) -> Iterator[Part]:
    """In proportion to their own cost."""
    total = fsum(part.amounts.cost for part in parts)
    for part in parts:
        cost, unpriced = (amount * part.amounts.cost / total for amount in (idle.cost, idle.unpriced_hours))
        share = Amounts(bound=idle.bound, priced=idle.priced, cost=cost, unpriced_hours=unpriced, idle_share=cost)
        yield part._replace(amounts=share)


def _times(idle: Amounts, fraction: float) -> Amounts:
    return idle._replace(cost=idle.cost * fraction, unpriced_hours=idle.unpriced_hours * fraction)
