"""From sums to a report's lines: the period before, teams, adjustments, and rounding. No I/O."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from math import fsum, isclose
from typing import Any, Literal, NamedTuple

from gpuledger.answers.cost.idle import Spent
from gpuledger.answers.cost.keys import OF_QUOTAS, Keys, label_of
from gpuledger.answers.cost.sums import Amounts, Part
from gpuledger.answers.cost.teams import Team
from gpuledger.answers.grouping import grouped
from gpuledger.formats.rounding import to_cents

Kind = Literal["tasks", "idle", "adjustment", "total"]

_ROUNDED = ("gpu_hours", "cost", "unpriced_hours", "idle_share", "previous_gpu_hours", "previous_cost")
_TRACE = 0.001
_NOISE = 1e-5
"""Sums of the same rows differ by less when they are added up in another order."""
_ADJUSTED = ("gpu_hours", "cost", "unpriced_hours", "idle_share")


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
    previous_gpu_hours: float | None = 0
    previous_cost: float | None = None
    previous_unpriced_hours: float | None = 0
    team: Team | None = None
    """The team whose whole use this line is."""
    identity: Hashable = None
    """The same in every period, whichever of their ids a person used."""
    shown_as: str | None = None
    """The person, told apart from namesakes."""
    adjusts: str | None = None
    """The closed month that an adjustment is for. One with no keys is for its idle line."""

    def names(self, by: Keys) -> list[str]:
        """Its keys, for people."""
        return [
            (key == "user" and self.shown_as)
            or value
            or ("(none)" if key in OF_QUOTAS or label_of(key) else "(unknown)")
            for key, value in zip(by, self.keys, strict=True)
        ]

    @property
    def cost_change(self) -> float | None:
        return None if self.cost is None or self.previous_cost is None else self.cost - self.previous_cost

    @property
    def cost_change_percent(self) -> float | None:
        change = self.cost_change
        return 100 * change / self.previous_cost if change is not None and self.previous_cost else None


def lines_of(
    by: Keys,
    now: Spent,
    before: Spent | None,
    teams: Mapping[str, Team],
    corrected: Mapping[str, tuple[Spent, Spent]] | None = None,
) -> list[Line]:
    """The tasks' lines, dearest first, then idle if there is any, the adjustments, and the total.

    What only the period before had gets a line too, so that its column adds up as well. None is a period before
    that is not known. `corrected` has closed months as they were charged, and as they are now.
    """
    if before is None:
        unknown: dict[str, Any] = dict.fromkeys(("previous_gpu_hours", "previous_cost", "previous_unpriced_hours"))
        return [line._replace(**unknown) for line in lines_of(by, now, Spent(), teams, corrected)]
    lines = []
    for named, own, previous in _paired(by, now, before):
        lines.append(_line(named, _amounts(own), _amounts(previous))._replace(team=_team_of(own, teams)))
    lines.sort(key=_rank)
    if now.idle or before.idle:
        lines.append(_line(Line("idle", identity="idle"), now.idle, before.idle))
    adjustments = [line for month, pair in (corrected or {}).items() for line in _adjustments(by, month, *pair)]
    changes = (
        Amounts(priced=bool(line.cost), **{name: getattr(line, name) for name in _ADJUSTED}) for line in adjustments
    )
    total, earlier = [*_amounts(now.parts), *now.idle, *changes], [*_amounts(before.parts), *before.idle]
    return [*lines, *adjustments, _line(Line("total", identity="total"), total, earlier)]


def costs_of(by: Keys, parts: Iterable[Part]) -> dict[Hashable, float]:
    """By the `identity` of their lines."""
    return {identity: fsum(part.amounts.cost for part in own) for identity, own in _by_line(by, parts).items()}


def as_printed(lines: Sequence[Line]) -> list[Line]:
    """To two decimals, in such a way that each column adds up to the last line, which is the total."""
    *parts, total = lines
    changes: list[dict[str, Any]] = [{} for _ in lines]
    for name in _ROUNDED:
        exact, whole = [getattr(line, name) for line in parts], getattr(total, name)
        rounded = to_cents([value or 0 for value in exact], whole or 0)
        for change, value, cents in zip(changes, [*exact, whole], [*rounded, round(whole or 0, 2)], strict=True):
            # What is not 0 keeps a trace, and so prints as "<0.01".
            change[name] = value and (cents or min(max(value, 0), _TRACE))
    return [line._replace(**change) for line, change in zip(lines, changes, strict=True)]


def _adjustments(by: Keys, month: str, was: Spent, now: Spent) -> list[Line]:
    """The largest first."""
    pairs = [(named, _amounts(own), _amounts(previous)) for named, own, previous in _paired(by, now, was)]
    lines = []
    for named, *sums in [*pairs, (Line("idle"), list(now.idle), list(was.idle))]:
        new, old = map(Amounts.of, sums)
        differences = {name: round(getattr(new, name) - getattr(old, name), 9) for name in _ADJUSTED}
        changes: dict[str, Any] = {name: each if abs(each) > _NOISE else 0.0 for name, each in differences.items()}
        if any(changes.values()):
            identity = (month, named.identity)
            lines.append(
                named._replace(kind="adjustment", identity=identity, adjusts=month, previous_cost=0, **changes)
            )
    return sorted(lines, key=lambda line: (not line.keys, -abs(line.cost or 0), _rank(line)))


def _paired(by: Keys, now: Spent, before: Spent) -> Iterator[tuple[Line, list[Part], list[Part]]]:
    """Each line that either has, with its names alone, and its parts in both."""
    groups, earlier = _by_line(by, now.parts), _by_line(by, before.parts)
    for identity in groups | earlier:
        own, previous = groups.get(identity, []), earlier.get(identity, [])
        keys = tuple(_joined(part.keys[place] for part in own or previous) for place in range(len(by)))
        line = Line("tasks", keys, identity=identity)
        if "user" in by and (persons := {part.person for part in own or previous if part.person}):
            person = min(persons, key=lambda each: each.name)
            line = line._replace(person=person.name, email=person.email, shown_as=person.shown_as)
        yield line, own, previous


def _by_line(by: Keys, parts: Iterable[Part]) -> dict[Hashable, list[Part]]:
    """Ids with one address, or with one name and no address, are one person."""

    def identity(part: Part) -> Hashable:
        person = part.person and ("person", part.person.email or part.person.name)
        keys = zip(by, part.keys, strict=True)
        return tuple(person if person and key == "user" else value for key, value in keys)

    return grouped(parts, identity)


def _amounts(parts: Iterable[Part]) -> list[Amounts]:
    return [part.amounts for part in parts]


def _joined(values: Iterable[str | None]) -> str | None:
    known = sorted({value for value in values if value is not None})
    return ", ".join(known) if known else None


def _line(named: Line, parts: Iterable[Amounts], previous_parts: Iterable[Amounts]) -> Line:
    own, previous = Amounts.of(parts), Amounts.of(previous_parts)
    return named._replace(
        tasks=None if named.kind == "idle" else round(own.tasks),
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
    )


def _cost(amounts: Amounts) -> float | None:
    return amounts.cost if amounts.priced or not amounts.bound else None


def _team_of(parts: Sequence[Part], teams: Mapping[str, Team]) -> Team | None:
    """A budget beside a part of a team's use, or beside that of two teams, would mislead."""
    held = [part for part in parts if part.owner.team and part.amounts.gpu_hours]
    names = {part.owner.team or "" for part in held}
    team = teams.get(names.pop()) if len(names) == 1 else None
    gpu_hours = fsum(part.amounts.gpu_hours for part in held)
    return team if team and isclose(gpu_hours, team.gpu_hours, rel_tol=1e-7, abs_tol=1e-6) else None


def _rank(line: Line) -> tuple[Any, ...]:
    names = [(key is None, key or "") for key in line.keys]
    return line.cost is None, -round(line.cost or 0, 9), -line.gpu_hours, -(line.previous_cost or 0), names
