"""A period's tasks and machines, added up as far as a report's keys allow."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import datetime
from math import fsum
from typing import Any, NamedTuple

from sqlalchemy import Connection, text

from gpuledger.answers.cost.facts import facts_of
from gpuledger.answers.cost.keys import GROUPINGS, OF_QUOTAS, Keys, label_of
from gpuledger.answers.cost.terms import Owner, TeamKey, Terms, team_key_of
from gpuledger.answers.days import Piece, stored
from gpuledger.answers.people import Known, People
from gpuledger.answers.sql import EVERYONE, IN_SCOPE, Scope
from gpuledger.formats.periods import Period

MachineKind = tuple[str, str | None]
"""A cluster and a GPU model."""


class Amounts(NamedTuple):
    """Figures that add up. A mean is kept as its two sums."""

    tasks: float = 0
    bound: float = 0
    """How many of the tasks, or machines, have any time to price."""
    priced: float = 0
    """How many have a cost."""
    gpu_hours: float = 0
    cost: float = 0
    unpriced_hours: float = 0
    wait: float = 0
    waited: float = 0
    spot: float = 0
    typed: float = 0
    busy: float = 0
    measured: float = 0
    idle_share: float = 0
    """The part of `cost` that is idle cost."""

    @staticmethod
    def of(parts: Iterable["Amounts"]) -> "Amounts":
        return Amounts(*map(fsum, zip(*parts, strict=True)))


class Part(NamedTuple):
    """Tasks that are alike in all that a report looks at."""

    is_chosen: bool
    """By the report's filter. The others count only towards shares and teams, and have no keys."""
    keys: tuple[str | None, ...]
    person: Known | None
    kind: MachineKind
    owner: Owner
    amounts: Amounts
    step: int = 0


class Idle(NamedTuple):
    kind: MachineKind
    amounts: Amounts
    step: int = 0


class Question(NamedTuple):
    by: Keys
    scope: Scope
    people: People
    personal: bool = False
    """Each part is one person's, whatever the keys."""
    edges: Sequence[datetime] = ()
    """Of the steps of a chart."""

    @property
    def is_on_everyone(self) -> bool:
        """In all clusters, or in one."""
        return self.scope._replace(cluster=None) == EVERYONE


_SUMS = """{facts}
SELECT is_idle, is_chosen, keys, whose, step, cluster, project, quotas, gpu_model, era,
       sum(tasks + CASE WHEN at = :first THEN continued ELSE 0 END), sum(bound), sum(priced), sum(gpu_hours{exact}),
       sum(cost{exact}), sum(unpriced_hours{exact}), sum(wait{exact}), sum(waited),
       sum(gpu_hours{exact}) FILTER (WHERE capacity_type = 'spot'),
       sum(gpu_hours{exact}) FILTER (WHERE capacity_type IS NOT NULL), sum(busy{exact}), sum(measured{exact})
FROM facts,
LATERAL (SELECT {in_scope} AS is_chosen) filtered,
LATERAL (SELECT CASE WHEN is_chosen THEN ARRAY[{keys}] END AS keys,
                CASE WHEN is_chosen AND :by_person THEN username END AS whose,
                width_bucket(at, CAST(:inner_edges AS timestamptz[])) AS step) asked
WHERE :cluster IS NULL OR cluster = :cluster
GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10 ORDER BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
"""


def sums_of(
    connection: Connection,
    period: Period,
    pieces: Sequence[Piece],
    question: Question,
    terms: Terms,
    unknown_labels: Collection[str] = (),
) -> tuple[list[Part], list[Idle]]:
    """`pieces` cover the period. A task counts with the part of it that lies there."""
    by, scope, people, personal, edges = question
    labels = {f"label_{place}": label_of(key) for place, key in enumerate(by)}
    given = {name: None if label in unknown_labels else label for name, label in labels.items()} | scope.values(people)
    asked = {"by_person": personal or "user" in by, "inner_edges": list(edges[1:-1])}
    expressions = ", ".join(map(_expression, by, range(len(by))))
    parts, idle = [], []
    for alike, owner_of in _batches(connection, pieces, terms):
        facts, values = facts_of(alike, period, terms.changes)
        # A sum of floats depends on their order, and a statement must be the same to the last digit each time.
        exact = "::numeric" if alike[0].statement else ""
        query = _SUMS.format(facts=facts, in_scope=IN_SCOPE, keys=expressions, exact=exact)
        rows = connection.execute(text(query), values | given | asked)
        for is_idle, is_chosen, keys, whose, step, cluster, project, quotas, model, era, *figures in rows:
            amounts = Amounts(*(float(each or 0) for each in figures))
            if is_idle:
                idle.append(Idle((cluster, model), amounts, step))
                continue
            owner = owner_of(team_key_of(cluster, project, quotas, model, era))
            pairs = zip(by, keys or (), strict=False)
            named = tuple(getattr(owner, key) if key in OF_QUOTAS else value for key, value in pairs)
            parts.append(Part(bool(is_chosen), named, people.by_id.get(whose), (cluster, model), owner, amounts, step))
    return parts, idle


def _batches(
    connection: Connection, pieces: Sequence[Piece], terms: Terms
) -> Iterator[tuple[list[Piece], Callable[[TeamKey], Owner]]]:
    """What one query can read, and who tells its teams. A statement has its own note of those."""
    if billed := [piece for piece in pieces if piece.statement]:
        yield billed, dict(map(_stored_owner, stored(connection, billed, "owners"))).__getitem__
    if summaries := [piece for piece in pieces if piece.id and not piece.statement]:
        yield summaries, terms.owner_of
    yield from (([piece], terms.owner_of) for piece in pieces if not piece.id)


def _stored_owner(pair: list[list[Any]]) -> tuple[TeamKey, Owner]:
    (cluster, project, quotas, model, era), (team, pool, covering) = pair
    key = team_key_of(cluster, project, quotas, model, era and datetime.fromisoformat(era))
    return key, Owner(team, pool, tuple(covering))


def _expression(key: str, place: int) -> str:
    if label_of(key):
        return f"nullif(labels ->> CAST(:label_{place} AS text), '')"
    return "CAST(NULL AS text)" if key in OF_QUOTAS else GROUPINGS[key]
