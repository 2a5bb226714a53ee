"""Stores a day's sums, as a summary or for a statement."""

from collections.abc import Iterable
from typing import Any

import orjson
from sqlalchemy import Connection, insert, text

from gpuledger.answers.cost.facts import AMOUNTS, WHOSE, facts_of
from gpuledger.answers.cost.teams import standings_of
from gpuledger.answers.cost.terms import Terms, team_key_of
from gpuledger.answers.days import Piece, pieces_of
from gpuledger.formats.periods import Period
from gpuledger.ledger.days import days

MAX_LABEL_VALUES = 1000
"""A label with more values than this in one day names pods or runs. With it, the sums would be as many as the rows."""
LOCK = "hashtext('gpuledger days')"

_STORE = f"""{{facts}},
crowded AS MATERIALIZED (
    SELECT ARRAY(SELECT key FROM facts, jsonb_each_text(labels) GROUP BY key HAVING count(DISTINCT value) > :most
                 UNION SELECT unnest(CAST(:lacking AS text[]))) AS keys),
summed AS (
    INSERT INTO gpuledger.day_sums (day_id, labels, {WHOSE}, {", ".join(AMOUNTS)})
    SELECT :day, labels - keys, {WHOSE}, {", ".join(f"sum({name})" for name in AMOUNTS)}
    FROM facts, crowded WHERE is_settled OR :for_good GROUP BY labels - keys, {WHOSE}),
left_open AS (
    INSERT INTO gpuledger.day_tasks (day_id, id, span, hours, gpu_hours, cost, unpriced_hours)
    SELECT :day, id, span, hours, gpu_hours, cost, unpriced_hours FROM described WHERE NOT (is_settled OR :for_good))
UPDATE gpuledger.days SET lacks_labels = keys FROM crowded WHERE id = :day
"""
_TEAM_KEYS = "SELECT DISTINCT cluster, project, quotas, gpu_model, era FROM gpuledger.day_sums WHERE day_id = :day"
_TAKE_CHANGES = """
WITH taken AS (DELETE FROM gpuledger.changes RETURNING since, until),
changed AS (
    SELECT id FROM gpuledger.days d WHERE NOT is_stale
      AND EXISTS (SELECT FROM (SELECT DISTINCT * FROM taken) c WHERE c.since < d.until AND c.until >= d.since)),
dropped AS (DELETE FROM gpuledger.days WHERE statement IS NULL AND id IN (TABLE changed))
UPDATE gpuledger.days SET is_stale = true WHERE statement IS NOT NULL AND id IN (TABLE changed)
"""


def take_changes(connection: Connection) -> None:
    """Call it with the lock held, before any day is stored. A change that comes later stays noted, so none is lost."""
    connection.execute(text("SET LOCAL jit = off; SET LOCAL work_mem = '64MB'; SET LOCAL timezone = 'UTC'"))
    connection.execute(text(_TAKE_CHANGES))


def store_day(connection: Connection, day: Piece, period: Period, terms: Terms, statement: str | None = None) -> int:
    """From its rows, or from its summary. Attempts are counted as for a report on `period`. Returns the new id."""
    # In slices, since this part runs in Python: in the operator's memory, while its transaction is idle.
    slices = [day] if day.id else pieces_of(connection, day.period, ())
    standings = as_json(standings_of(connection, slices, terms, None).items())
    new = insert(days).values(**day.period._asdict(), statement=statement, standings=standings)
    day_id: int = connection.execute(new.returning(days.c.id)).scalar_one()
    facts, values = facts_of([day], period, terms.changes)
    values |= {"day": day_id, "for_good": bool(statement), "most": MAX_LABEL_VALUES, "lacking": list(day.lacks_labels)}
    connection.execute(text(_STORE.format(facts=facts)), values)
    if statement:
        keys = [team_key_of(*row) for row in connection.execute(text(_TEAM_KEYS), {"day": day_id})]
        owners = as_json((key, terms.owner_of(key)) for key in keys)
        connection.execute(days.update().filter_by(id=day_id).values(owners=owners))
    return day_id


def as_json(records: Iterable[object]) -> Any:
    """Records as lists, and times as text. Statements are kept for good, so a record's fields may only be added to."""
    return orjson.loads(orjson.dumps(list(records), default=list))
