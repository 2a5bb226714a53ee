"""How the answers' time grows with the ledger, at the same weekly volume: `python -m benchmarks.reports`."""

import argparse
import time
from collections.abc import Callable
from contextlib import closing
from statistics import median

from sqlalchemy import Connection, text

from benchmarks.history import fill
from gpuledger.answers.cost.report import report
from gpuledger.answers.cost.waste import waste
from gpuledger.answers.history.runs import runs
from gpuledger.answers.history.search import search
from gpuledger.answers.history.tasks import where, who
from gpuledger.answers.sql import Scope, reading
from gpuledger.formats.periods import WEEK, Period
from gpuledger.ledger.database import Database
from gpuledger.ledger.schema import migrate
from gpuledger.sandbox.postgres import Postgres

REPEATS = 5
_PRICES_AND_USAGE = """
INSERT INTO gpuledger.price_rows
SELECT DISTINCT lower(instance_type), '', '', timestamptz '-infinity', 5 FROM gpuledger.node_states
WHERE instance_type IS NOT NULL ON CONFLICT DO NOTHING;
INSERT INTO gpuledger.usage_rows
SELECT closed_at, hashtext(id) & 63, 1e9, 2, 8e9, id FROM gpuledger.task_rows
WHERE closed_at > now() - interval '15 days' ON CONFLICT DO NOTHING;
ANALYZE gpuledger.price_keys, gpuledger.price_points, gpuledger.usage_rows
"""


def measure(database: Database) -> dict[str, float]:
    """Seconds for each answer: the median of several tries, after one that warms the cache.

    It first adds prices, and usage for the last 15 days, so that reports have all their work to do.
    """
    with database.transaction() as connection:
        connection.execute(text(_PRICES_AND_USAGE))
    with reading(database) as connection:
        first, last = connection.execute(text("SELECT min(created_at), max(created_at) FROM gpuledger.task_rows")).one()
        task = connection.execute(
            text("""SELECT * FROM gpuledger.placements
                    WHERE created_at < :before AND num_nulls(run_id, username, instance_id) = 0
                    ORDER BY created_at DESC LIMIT 1"""),
            {"before": last - WEEK / 2},
        ).one()
    week, middle = Period(last - WEEK, last), first + (last - first) / 2
    answers: dict[str, Callable[[Connection], object]] = {
        "report, latest week": lambda link: report(link, week),
        "report, a week halfway back": lambda link: report(link, Period(middle - WEEK, middle)),
        "report, one user's week": lambda link: report(link, week, "workflow", Scope(user=task.username)),
        "waste, latest week": lambda link: waste(link, week, limit=50),
        "runs, one user's week": lambda link: runs(link, week, Scope(user=task.username)),
        "where, a run": lambda link: where(link, task.run_id),
        "where, a pod": lambda link: where(link, task.pod_name),
        "who, an instance": lambda link: who(link, task.instance_id, limit=200),
        "search, no match": lambda link: search(link, "no-such-name"),
    }
    return {name: _seconds(database, answer) for name, answer in answers.items()}


def _seconds(database: Database, answer: Callable[[Connection], object]) -> float:
    tries = []
    for _ in range(REPEATS + 1):
        began = time.perf_counter()
        with reading(database) as connection:
            answer(connection)
        tries.append(time.perf_counter() - began)
    return median(tries[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs=2, default=[500_000, 5_000_000], metavar=("FEW", "MANY"))
    few, many = parser.parse_args().rows
    with Postgres(durable=True) as postgres, closing(Database(postgres.create_database())) as database:
        migrate(database)
        fill(database, few)
        small = measure(database)
        fill(database, many)
        large = measure(database)
    print(f"| Answer | {few:,} rows | {many:,} rows | Ratio |\n|---|---|---|---|")
    for name, seconds in small.items():
        print(f"| {name} | {seconds * 1000:,.1f} ms | {large[name] * 1000:,.1f} ms | {large[name] / seconds:.2f} |")


if __name__ == "__main__":
    main()
