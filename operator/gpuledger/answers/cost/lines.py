"""From sums to a report's lines: idle cost shared out, the period before, teams, and rounding. No I/O."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from math import fsum, isclose
from typing import Any, Literal, NamedTuple

from gpuledger.answers.cost.keys import Keys, label_of
from gpuledger.answers.cost.sums import Amounts, Part, Sums
from gpuledger.answers.cost.teams import Team
from gpuledger.formats.rounding import to_cents

Kind = Literal["tasks", "idle", "total"]

_ROUNDED = ("gpu_hours", "cost", "unpriced_hours", "idle_share", "previous_gpu_hours", "previous_cost")
_TRACE = 0.001


class Line(NamedTuple):
    kind: Kind
    keys: tuple[str | None, ...] = ()
    """The user, project and so on; None where it is unknown. For a person with several ids, all that were used."""
    person: str | None = None
    email: str | None = None
    tasks: int | None = None
    gpu_hours: float = 0
    cost: float | None = None
    """Of the hours that have a price; None if none has."""
    unpriced_hours: float = 0
    """Hours of tasks, or on the idle line hours of machines with no task on them."""
    mean_wait_seconds: float | None = None
    """From creation to start, for the tasks created in the period."""
    spot_percent: float | None = None
    """Of the GPU-hours whose capacity type is known."""
    gpu_utilisation_percent: float | None = None
    """The mean over the GPU-hours that were measured."""
    idle_share: float = 0
    """The part of `cost` that is idle cost."""
    previous_gpu_hours: float = 0
    previous_cost: float | None = None
    previous_unpriced_hours: float = 0
    team: Team | None = None
    """The team whose whole use this line is."""
    identity: Hashable = None
    """The same in every period, whichever of their ids a person used."""

    @property
    def key(self) -> str | None:
        """The first."""
        return self.keys[0] if self.keys else None

    def names(self, by: Keys) -> list[str]:
        """Its keys, for people."""
        return [
            (key == "user" and self.person) or value or ("(none)" if key == "team" or label_of(key) else "(unknown)")
            for key, value in zip(by, self.keys, strict=True)
        ]

    @property
    def cost_change(self) -> float | None:
        return None if self.cost is None or self.previous_cost is None else self.cost - self.previous_cost

    @property
    def cost_change_percent(self) -> float | None:
        change = self.cost_change
        return 100 * change / self.previous_cost if change is not None and self.previous_cost else None


class Spent(NamedTuple):
    """What one period's lines are made of."""

    parts: Sequence[Part] = ()
    idle: Sequence[Amounts] = ()


def spent(sums: Sums, *, share_idle: bool) -> Spent:
    """To share a cluster's idle cost, each of its tasks takes a part in proportion to its own cost.

    Where no task of a cluster cost anything, there is nobody to charge, and its idle cost stays apart.
    """
    if not share_idle:
        return Spent(sums.parts, list(sums.idle.values()))

    def with_share(part: Part) -> Part:
        own, idle = part.amounts, sums.idle.get(part.team_key.cluster, Amounts())
        fraction = own.cost / sums.cost_of_tasks[part.team_key.cluster] if own.cost else 0
        share, unpriced = idle.cost * fraction, own.unpriced_hours + idle.unpriced_hours * fraction
        return part._replace(amounts=own._replace(cost=own.cost + share, unpriced_hours=unpriced, idle_share=share))

    left = [idle for cluster, idle in sums.idle.items() if not sums.cost_of_tasks.get(cluster)]
    return Spent(list(map(with_share, sums.parts)), left)


def lines_of(by: Keys, now: Spent, before: Spent, teams: Mapping[str, Team]) -> list[Line]:
    """The tasks' lines, dearest first, then idle if there is any, and the total.

    What only the period before had gets a line too, so that its column adds up as well.
    """
    groups, earlier = _grouped(by, now.parts), _grouped(by, before.parts)
    lines = []
    for identity in groups | earlier:
        own, previous = groups.get(identity, []), earlier.get(identity, [])
        named = own or previous
        keys = tuple(_joined(part.keys[place] for part in named) for place in range(len(by)))
        person = min((part.person for part in named if part.person), default=None)
        line = _line("tasks", _amounts(own), _amounts(previous))
        team = _team_of(own, teams)
        lines.append(line._replace(keys=keys, person=person, email=named[0].email, team=team, identity=identity))
    lines.sort(key=_rank)
    if now.idle or before.idle:
        lines.append(_line("idle", now.idle, before.idle))
    return [*lines, _line("total", [*_amounts(now.parts), *now.idle], [*_amounts(before.parts), *before.idle])]


def as_printed(lines: Sequence[Line]) -> list[Line]:
    """To two decimals, in such a way that each column adds up to the last line, which is the total."""
    *parts, total = lines
    changes: list[dict[str, Any]] = [{} for _ in lines]
    for name in _ROUNDED:
        exact, whole = [getattr(line, name) for line in parts], getattr(total, name)
        rounded = to_cents([value or 0 for value in exact], whole or 0)
        for change, value, cents in zip(changes, [*exact, whole], [*rounded, round(whole or 0, 2)], strict=True):
            # What is not 0 keeps a trace, and so prints as "<0.01".
            change[name] = value and (cents or min(value, _TRACE))
    return [line._replace(**change) for line, change in zip(lines, changes, strict=True)]


def _grouped(by: Keys, parts: Iterable[Part]) -> dict[Hashable, list[Part]]:
    """Ids with one address, or with one name and no address, are one person."""
    groups: dict[Hashable, list[Part]] = defaultdict(list)
    for part in parts:
        person = ("email", part.email) if part.email else ("name", part.person) if part.person else None
        keys = zip(by, part.keys, strict=True)
        groups[tuple(person if person and key == "user" else value for key, value in keys)].append(part)
    return groups


def _amounts(parts: Iterable[Part]) -> list[Amounts]:
    return [part.amounts for part in parts]


def _joined(values: Iterable[str | None]) -> str | None:
    known = sorted({value for value in values if value is not None})
    return ", ".join(known) if known else None


def _line(kind: Kind, parts: Iterable[Amounts], previous_parts: Iterable[Amounts]) -> Line:
    own, previous = Amounts.of(parts), Amounts.of(previous_parts)
    return Line(
        kind,
        tasks=None if kind == "idle" else round(own.tasks),
        gpu_hours=own.gpu_hours,
        cost=_cost(own),
        unpriced_hours=own.unpriced_hours,
        mean_wait_seconds=own.wait / own.waited if own.waited else None,
        spot_percent=100 * own.spot / own.typed if own.typed else None,
        gpu_utilisation_percent=own.busy / own.measured if own.measured else None,
        idle_share=own.idle_share,
        previous_gpu_hours=previous.gpu_hours,
        previous_cost=_cost(previous),
        previous_unpriced_hours=previous.unpriced_hours,
        identity=kind,
    )


def _cost(amounts: Amounts) -> float | None:
    return amounts.cost if amounts.priced or not amounts.bound else None


def _team_of(parts: Sequence[Part], teams: Mapping[str, Team]) -> Team | None:
    """A budget beside a part of a team's use, or beside that of two teams, would mislead."""
    held = [part for part in parts if part.team and part.amounts.gpu_hours]
    names = {part.team or "" for part in held}
    team = teams.get(names.pop()) if len(names) == 1 else None
    gpu_hours = fsum(part.amounts.gpu_hours for part in held)
    return team if team and isclose(gpu_hours, team.gpu_hours, rel_tol=1e-7, abs_tol=1e-6) else None


def _rank(line: Line) -> tuple[Any, ...]:
    names = [(key is None, key or "") for key in line.keys]
    return line.cost is None, -round(line.cost or 0, 9), -line.gpu_hours, -(line.previous_cost or 0), names
