"""What a piece of text names in the ledger."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal, NamedTuple, cast

from sqlalchemy import Connection, text

from gpuledger.answers.grouping import grouped
from gpuledger.answers.history.machines import is_a_machine, machines_named
from gpuledger.answers.history.naming import names_a_pod, run_ids
from gpuledger.answers.people import People, folded, people
from gpuledger.answers.sql import Scope, records

SHOWN = 20
"""Of each kind."""
RECENT_TASKS = 50_000
"""A part of a run's, workflow's or pod's name is looked for among so many, since no index has it."""

Kind = Literal["run", "pod", "machine", "user", "project", "quota", "workflow", "cluster"]


class Match(NamedTuple):
    kind: Kind
    name: str
    """What to pass to `where`, `who` or `Scope`."""
    person: str | None = None


Spellings = dict[Match, set[str]]
"""The ways to spell each name, in folded case."""

# The recursion steps through the column's index, one probe to a value.
_EACH_VALUE = """
WITH RECURSIVE found AS (
    SELECT min({0}) AS name FROM gpuledger.task_rows
    UNION ALL
    SELECT (SELECT min({0}) FROM gpuledger.task_rows WHERE {0} > found.name) FROM found WHERE name IS NOT NULL)
SELECT name FROM found WHERE name IS NOT NULL"""
_QUOTAS = text("SELECT DISTINCT quota FROM gpuledger.quota_history WHERE valid_until IS NULL")
_IN_PART = text("""
WITH recent AS (
    SELECT run_id, workflow, pod_name, created_at FROM gpuledger.task_rows
    WHERE created_at IS NOT NULL ORDER BY created_at DESC LIMIT :tasks)
SELECT kind, name FROM (
    SELECT kind, name, row_number() OVER (PARTITION BY kind ORDER BY max(created_at) DESC, name) AS place
    FROM recent, LATERAL (VALUES ('workflow', workflow), ('run', run_id), ('pod', pod_name)) names (kind, name)
    WHERE strpos(lower(name), lower(:part)) > 0 GROUP BY kind, name) matching
WHERE place <= :shown ORDER BY kind DESC, place""")
_WORKFLOWS_AND_CLUSTERS = text("""
WITH recent AS (
    SELECT workflow, cluster FROM gpuledger.task_rows
    WHERE created_at IS NOT NULL ORDER BY created_at DESC LIMIT :tasks)
SELECT 'workflow' AS kind, workflow AS name FROM recent WHERE workflow IS NOT NULL
UNION SELECT 'cluster', cluster FROM recent
UNION SELECT 'cluster', cluster FROM gpuledger.node_lives""")


def search(connection: Connection, typed: str) -> list[Match]:
    """What has that whole name. If nothing has, what has it as a part of its name."""
    if not (name := typed.strip()):
        return []
    known = _known_names(connection, people(connection))
    whole = [Match("run", name)] if run_ids(connection, name, 1) else []
    whole += [Match("pod", name)] if names_a_pod(connection, name) else []
    whole += [Match("machine", name)] if is_a_machine(connection, name) else []
    whole += [match for match, spellings in known.items() if folded(name) in spellings]
    if whole:
        return whole
    recent = records(connection, Match, _IN_PART, part=name, tasks=RECENT_TASKS, shown=SHOWN)
    return [
        *holding(name, known.items()),
        *recent,
        *(Match("machine", each) for each in machines_named(connection, name)),
    ]


def holding(part: str, known: Iterable[tuple[Match, Iterable[str]]]) -> list[Match]:
    """Those with that part in one of their spellings, which are in folded case."""
    matching = (match for match, spellings in known if any(folded(part) in each for each in spellings))
    found = grouped(matching, lambda match: match.kind)
    return [match for matches in found.values() for match in sorted(matches, key=_as_shown)[:SHOWN]]


def _as_shown(match: Match) -> str:
    return folded(match.person or match.name)


def unknown_in(connection: Connection, scope: Scope) -> str | None:
    """Says so if the ledger has not heard of one of the scope's names. Ask it when an answer is empty."""
    if not any(scope):
        return None
    imported = people(connection)
    known = _known_names(connection, imported)
    if scope.workflow or scope.cluster:  # Dear, and a person's page asks this each time that it renews.
        recent = records(connection, Match, _WORKFLOWS_AND_CLUSTERS, tasks=RECENT_TASKS)
        known |= {match: {folded(match.name)} for match in recent}
    for kind, name in cast(dict[Kind, str | None], scope._asdict()).items():
        if name is not None and not _is_known(kind, name, known, imported):
            lately = "recent " if kind == "workflow" else ""
            return f"The ledger has no {lately}{kind} named {name}.{_instead(kind, folded(name), known)}"
    return None


def _is_known(kind: Kind, name: str, known: Spellings, imported: People) -> bool:
    if kind == "user":
        return bool(imported.called(name)) or any(Match(kind, each) in known for each in imported.ids_of(name))
    return Match(kind, name) in known


def _instead(kind: Kind, name: str, known: Spellings) -> str:
    """What they may have meant: the same name in another field, or a name that is near."""
    spelt = {spelling: match for match, spellings in known.items() if match.kind == kind for spelling in spellings}
    if name not in spelt and (other := next((each for each in known if name in known[each]), None)):
        return f" That is the name of a {other.kind}."
    near = get_close_matches(name, spelt) or sorted(each for each in spelt if name in each)[:3]
    meant = dict.fromkeys(spelt[each].person or spelt[each].name for each in near)
    return f" Did you mean {' or '.join(meant)}?" if meant else ""


def persons(imported: People) -> Spellings:
    return {Match("user", each.handle, each.shown_as): ways for each, ways in imported.spellings().items()}


def _known_names(connection: Connection, imported: People) -> Spellings:
    """Every user, project and quota."""
    known = persons(imported)
    users = set(connection.scalars(text(_EACH_VALUE.format("username")))) - imported.names.keys()
    others: dict[Kind, Iterable[str]] = {
        "user": users,
        "project": connection.scalars(text(_EACH_VALUE.format("project"))).all(),
        "quota": connection.scalars(_QUOTAS).all(),
    }
    for kind, names in others.items():
        for name in names:
            known.setdefault(Match(kind, name), set()).add(folded(name))
    return known
