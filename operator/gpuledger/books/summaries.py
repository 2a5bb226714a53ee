"""Keeps a summary of each day that is over. An answer is the same without them, only slower."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from sqlalchemy import Connection, insert, select, text, union

from gpuledger.answers.cost.terms import terms_of
from gpuledger.answers.days import Piece, days_of, stored_days
from gpuledger.answers.demand.limits import model_quotas
from gpuledger.answers.demand.lines import GROUPINGS
from gpuledger.answers.demand.spans import ModelQuotas, demand_spans, machine_spans
from gpuledger.answers.demand.sweep import sweep
from gpuledger.books.storing import LOCK, store_day, take_changes
from gpuledger.errors import UserError
from gpuledger.formats.periods import DAY, Period
from gpuledger.formats.wording import counted
from gpuledger.ledger.database import Database
from gpuledger.ledger.days import day_demand

SETTLING = timedelta(minutes=15)
"""After this a cluster with no news counts as silent, and the triggers note each change to that time."""
MAX_DAYS = 1100

_RECORDED = """
SELECT date_trunc('day', greatest(coalesce(min(created_at), now()), now() - :longest), 'UTC'),
       date_trunc('day', least(now() - :settling, :until), 'UTC')
FROM gpuledger.task_rows
"""


def summarise_days(
    database: Database, *, wait: bool = False, deadline: float | None = None, until: datetime | None = None
) -> Iterator[Period]:
    """Each day that has no summary, the latest first, in a transaction of its own. It ends if another is at work.

    A day that fails holds up no other, and is raised at the end.
    """
    failures = []
    while True:
        day = None
        try:
            with database.transaction(deadline=deadline) as connection:
                if not (day := next_day(connection, wait=wait, until=until)):
                    break
                summarise(connection, day)
        except Exception as error:
            if not day:
                raise
            failures.append(f"The day {day.since:%Y-%m-%d} could not be summarised: {error}")
            until = day.since
        else:
            yield day
    if failures:
        more = f" Nor could {counted(len(failures) - 1, 'earlier day')}." if failures[1:] else ""
        raise UserError(failures[0] + more)


def next_day(connection: Connection, *, wait: bool, until: datetime | None) -> Period | None:
    """Takes the lock, and drops the summaries that no longer hold."""
    if connection.scalar(text(f"SELECT pg_{'' if wait else 'try_'}advisory_xact_lock({LOCK})")) is False:
        return None
    take_changes(connection)
    recorded = Period(
        *connection.execute(text(_RECORDED), {"longest": MAX_DAYS * DAY, "settling": SETTLING, "until": until}).one()
    )
    made = {day.period for day in stored_days(connection, recorded, billed=False)}
    return max((day for day in days_of(recorded) if day.since < day.until and day not in made), default=None)


def summarise(connection: Connection, day: Period) -> None:
    terms = terms_of(connection)
    day_id = store_day(connection, Piece(day), day, terms)
    if rows := [{"day_id": day_id, **row} for row in _demand(connection, day, model_quotas(terms.specs))]:
        connection.execute(insert(day_demand), rows)


def _demand(connection: Connection, day: Period, models: ModelQuotas) -> Iterator[dict[str, object]]:
    """Peaks do not add up, so the clusters together are swept too."""
    hours: list[datetime] = [day.since + timedelta(hours=hour) for hour in range(25)]
    clusters = connection.scalars(
        union(*(select(each(day, None).c.cluster) for each in (demand_spans, machine_spans)))
    ).all()
    for by in GROUPINGS:
        together = sweep(connection, hours, by, None, models)
        for cluster in (None, *clusters):
            own = sweep(connection, hours, by, cluster, models) if cluster and len(clusters) > 1 else together
            for is_total, key, hour, sums in own:
                yield {
                    "lines_by": by,
                    "cluster": cluster,
                    "is_total": is_total,
                    "key": key,
                    "since": hours[hour],
                } | sums._asdict()
