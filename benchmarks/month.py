"""A month of 1 million tasks, with a year behind it, against a plain GROUP BY over that month's rows."""

import json
import time
from contextlib import closing
from functools import partial
from itertools import product

from sqlalchemy import text

from benchmarks.results import in_turns
from benchmarks.size import sized
from gpuledger.answers.cost.report import report
from gpuledger.answers.cost.telling import rows_of
from gpuledger.answers.demand.lines import demand
from gpuledger.answers.demand.steps import edges_of
from gpuledger.answers.sql import reading
from gpuledger.books.summaries import summarise_days
from gpuledger.formats.periods import month_of
from gpuledger.ledger.database import Database
from gpuledger.ledger.schema import migrate
from gpuledger.sandbox.postgres import Postgres

TASKS, TASKS_IN_EARLIER_MONTHS = sized(1_000_000), sized(100_000)
MONTH = month_of("2025-11", "the month")
LENGTH = MONTH.until - MONTH.since
BY = "project,label:cost-centre"
TEAMS = 10

# Half of the tasks are on machines that last the whole month, and half on machines that last 7 hours.
# All are spot machines, whose price changes each hour.
_FLEETS = ({"tasks_each": 5000, "hours": 720}, {"tasks_each": 50, "hours": 7})
_PRICES = """
INSERT INTO gpuledger.price_keys (instance_type, region, capacity_type, zone, gpu_model, gpus, source)
SELECT 'type-' || kind, 'east', 'spot', 'east-' || zone, '', -1, 'import'
FROM generate_series(0, 2) kind, generate_series(0, 2) zone;
INSERT INTO gpuledger.price_points
SELECT id, at, 20 + (hashtext(id || ' ' || at) & 1023) / 100.0
FROM gpuledger.price_keys, generate_series(:since, :until, interval '1 hour') at
"""
_MACHINES = """
WITH made AS (
    SELECT n, md5(:first || 'node' || n) AS id, :since + n * 37 % (721 - :hours) * interval '1 hour' AS created_at
    FROM generate_series(0, (:tasks - 1) / :tasks_each) n
), lives AS (
    INSERT INTO gpuledger.node_lives (id, platform, cluster, node_name, created_at, deleted_at, first_version)
    SELECT id, 'kubernetes', 'bench', id, created_at, created_at + :hours * interval '1 hour', 1 FROM made
)
INSERT INTO gpuledger.node_states (id, life_id, version, seen_at, digest, instance_type, zone, region, gpu_model,
    capacity_type, node_labels, node_gpus, node_cpu_cores, node_memory_bytes, node_gpu_cards, cards_per_gpu)
SELECT :first + n, id, 1, created_at, id, 'type-' || n % 3, 'east-' || n / 3 % 3, 'east', 'H100', 'spot',
       (SELECT jsonb_object_agg('example.com/label-' || k, md5(id || k)) FROM generate_series(1, 30) k),
       8, 192, 2 ^ 41, 8, 1
FROM made
"""
# One task after another starts on each machine, and about six run at once. Rows lie in the order of time.
_TASKS = f"""
INSERT INTO gpuledger.task_rows (id, pod_uid, pod_name, platform, cluster, namespace, state, exit_code, version,
    was_held, wait_reason, requested_gpu_models, engine,
    project, quotas, username, workflow, run_id, gpus, cpu_cores, memory_bytes, node_name,
    node_state_id, labels, created_at, released_at, scheduled_at, started_at, finished_at, closed_at)
SELECT uid, uid, 'task-' || uid, 'kubernetes', 'bench', 'jobs', 'succeeded', 0, 9, true, 'full', '{{}}', 'metaflow',
       'team-' || run % {TEAMS}, ARRAY['main', 'team-' || run % {TEAMS}], 'user-' || run % 50, 'Flow' || run % 30, run,
       1, 4, 16e9, n.node_name, s.id,
       jsonb_build_object('cost-centre', 'centre-' || run % 7, 'app.kubernetes.io/name', 'metaflow-task',
                          'batch.kubernetes.io/job-name', 't-' || uid, 'batch.kubernetes.io/controller-uid', uid),
       at - '20s'::interval, at, at, at + '20s', ends_at, ends_at
FROM generate_series(0, :tasks - 1) i
JOIN gpuledger.node_states s ON s.id = :first + i / :tasks_each
JOIN gpuledger.node_lives n ON n.id = s.life_id,
LATERAL (SELECT :hours * interval '1 hour' / (:tasks_each + 8) AS gap) pace,
LATERAL (SELECT md5(:first || ' ' || i)::uuid::text AS uid, hashint4(i / 20) & 1048575 AS run,
                date_trunc('second', n.created_at + gap * (i % :tasks_each + 1)) AS at) task,
LATERAL (SELECT date_trunc('second', at + gap * (5 + i % 3)) AS ends_at) ending
ORDER BY at
"""
_USAGE_AND_USABLE = """
INSERT INTO gpuledger.usage_rows SELECT closed_at, hashtext(id) & 63, 1e9, 2, 8e9, id FROM gpuledger.task_rows;
INSERT INTO gpuledger.usable_gpu_states
SELECT id, 1, cluster, created_at, node_name, 8, 'H100' FROM gpuledger.node_lives
UNION ALL SELECT id, 2, cluster, deleted_at, node_name, NULL, NULL FROM gpuledger.node_lives
"""
_QUOTA = "INSERT INTO gpuledger.quota_states VALUES (:name, 1, 'bench', :since, :name, :spec)"
_BILL = """
SELECT sum(price_per_hour) FROM gpuledger.machines m JOIN gpuledger.price_list p USING (instance_type, zone)
WHERE p.valid_from >= m.created_at AND p.valid_from < m.deleted_at AND m.created_at >= :since
"""
_PLAIN = """
SELECT project, labels ->> 'cost-centre', count(*), sum(gpus * date_part('epoch', closed_at - scheduled_at))
FROM gpuledger.task_rows WHERE created_at >= :since AND created_at < :until GROUP BY 1, 2
"""


def month(results):
    settings = {"shared_buffers": "3GB", "max_wal_size": "8GB"}
    with Postgres(settings=settings) as postgres, closing(Database(postgres.create_database())) as database:
        measure(results, database, fill(database, TASKS, TASKS_IN_EARLIER_MONTHS))


def measure(results, database, bill):
    answers = {
        "A month's report": partial(_report, bill, BY, idle="share"),
        "A month's Usage, with its chart": partial(_report, bill, "user", charted=True),
        **{f"A month's Demand by {by}": partial(_demand, by) for by in ("gpu-model", "quota")},
    }
    unsummarised = _seconds(database, answers["A month's report"])
    began = time.perf_counter()
    days = summarise_days(database, until=MONTH.until)
    while next(days).since != MONTH.since:
        pass
    results.amount("Summarising the month, once", time.perf_counter() - began, "s")
    plain, *others = in_turns(*(partial(_seconds, database, each) for each in (_plain, *answers.values())))
    for name, seconds in zip(answers, others, strict=True):
        results.ratio(f"{name}, to a GROUP BY over its {TASKS:,} tasks", seconds, plain, "s", at_most=3)
    results.ratio("The report before any day was summarised", unsummarised, plain, "s")


def fill(database, tasks, earlier):
    """Returns what the machines cost, added up hour by hour."""
    migrate(database)
    gpus = tasks // 800  # A little more than all teams hold on average.
    member = {"pool": "main", "limit": gpus, "guaranteed": gpus // TEAMS, "budget": {"gpuHours": tasks / TEAMS}}
    specs = {f"team-{n}": member | {"match": {"project": f"team-{n}"}} for n in range(TEAMS)} | {
        "main": {"limit": gpus}
    }
    began = MONTH.since - 12 * LENGTH
    with database.transaction() as connection:
        connection.execute(text(_PRICES), {"since": began, "until": MONTH.until})
        for number, (month, fleet) in enumerate(product(range(13), _FLEETS)):
            size = {"tasks": (tasks if month == 12 else earlier) // 2, "since": began + month * LENGTH}
            for statement in (_MACHINES, "ANALYZE gpuledger.node_lives, gpuledger.node_states", _TASKS):
                connection.execute(text(statement), fleet | size | {"first": number * 10**6})
        connection.execute(text(_USAGE_AND_USABLE))
        for name, spec in specs.items():
            connection.execute(text(_QUOTA), {"name": name, "spec": json.dumps(spec), "since": began})
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql("VACUUM ANALYZE")
        connection.exec_driver_sql("CHECKPOINT")
        return connection.scalar(text(_BILL), MONTH._asdict())


def _seconds(database, answer):
    began = time.perf_counter()
    with reading(database) as connection:
        answer(connection)
    return time.perf_counter() - began


def _plain(connection):
    assert sum(row.count for row in connection.execute(text(_PLAIN), MONTH._asdict())) == TASKS


def _report(bill, by, connection, **options):
    found = report(connection, MONTH, by, as_month=True, **options)
    *lines, total = rows_of(found)
    assert total["tasks"] == TASKS and not total["unpriced_hours"], total
    assert abs(sum(line["rounded_cost"] for line in lines) - bill) < 0.01, (total, bill)
    assert len(found.guarantees) == TEAMS and any(each.hours.borrowed for each in found.guarantees)


def _demand(by, connection):
    total = demand(connection, edges_of(MONTH, None, "", about=200), by).total
    assert len(total.steps) == 120 and total.waits and total.whole.held_gpus < total.whole.present_gpus
