"""Prices, people and usage, and the views of runs, costs and usage."""

from alembic import op

revision = "0002"
down_revision = "0001"

TABLES = """
CREATE TABLE gpuledger.price_rows (
    instance_type text,
    region text,
    capacity_type text,
    valid_from timestamptz,
    price_per_hour double precision NOT NULL,
    PRIMARY KEY (instance_type, region, capacity_type, valid_from)
);

CREATE TABLE gpuledger.person_rows (
    username text PRIMARY KEY,
    name text NOT NULL,
    email text
);

CREATE TABLE gpuledger.usage_rows (
    measured_at timestamptz NOT NULL,
    gpu_utilisation_percent double precision,
    peak_gpu_memory_bytes bigint,
    mean_cpu_cores double precision,
    peak_rss_bytes bigint,
    id text PRIMARY KEY REFERENCES gpuledger.task_rows ON DELETE CASCADE
);

CREATE INDEX task_rows_node_time ON gpuledger.task_rows (node_state_id, coalesce(closed_at, 'infinity'), scheduled_at);
DROP INDEX gpuledger.task_rows_node_state;
CREATE INDEX task_rows_long ON gpuledger.task_rows (scheduled_at) WHERE closed_at - scheduled_at > '1 day';
CREATE INDEX node_lives_cluster ON gpuledger.node_lives (platform, cluster, created_at);
-- Without this the planner takes a third of all tasks to be long, and reads the whole table.
CREATE STATISTICS gpuledger.task_rows_length ON (closed_at - scheduled_at) FROM gpuledger.task_rows;
"""

# OpenCost's default prices for a GPU, a vCPU and a GiB. Only their ratio matters.
WEIGHT = """
CREATE FUNCTION gpuledger.weight(cards double precision, cores double precision, bytes double precision)
RETURNS double precision LANGUAGE sql IMMUTABLE PARALLEL SAFE
AS 'SELECT 0.95 * cards + 0.031611 * cores + 0.004237 * bytes / 1073741824'
"""

# Walks each machine's time line from {since} to {until}. Between two events the price and the tasks on the machine
# stay the same, so a task's cost is its share times the difference of a running total between its two ends.
# Gives a row for each task, and for each machine a row with no id: its idle part.
SWEEP = """
WITH bound AS (
    SELECT t.id, s.life_id, t.gpus, greatest(t.scheduled_at, {since}) AS since,
           greatest(t.scheduled_at, {since}, least(ending.at, {until})) AS until,
           CASE WHEN whole.weight > 0 THEN least(1, part.weight / whole.weight) END AS share
    FROM {tasks},
    LATERAL (SELECT least(coalesce(t.closed_at, now()), CASE WHEN t.exit_code IS NULL THEN (
        SELECT deleted_at FROM gpuledger.node_lives WHERE id = s.life_id) END) AS at) ending,
    LATERAL (SELECT gpuledger.weight(coalesce(t.gpu_cards, t.gpus * coalesce(s.cards_per_gpu, 1), 0),
                                     coalesce(t.cpu_cores, 0), coalesce(t.memory_bytes, 0)) AS weight) part,
    LATERAL (SELECT gpuledger.weight(coalesce(s.node_gpu_cards, s.node_gpus, 0),
                                     s.node_cpu_cores, s.node_memory_bytes) AS weight) whole
    WHERE {overlapping}
), lives AS (
    {lives}
), rates AS MATERIALIZED (
    SELECT lives.id AS life_id, point.at, s.node_gpus, (
        SELECT p.price_per_hour FROM gpuledger.price_rows p
        WHERE p.instance_type = lower(s.instance_type) AND p.valid_from <= point.at
          AND p.region IN ('', lower(s.region)) AND p.capacity_type IN ('', s.capacity_type)
        ORDER BY p.capacity_type = '', p.region = '', p.valid_from DESC LIMIT 1) AS price
    FROM lives,
    LATERAL (
        SELECT {since} AS at
        UNION SELECT seen_at FROM gpuledger.node_states
              WHERE life_id = lives.id AND seen_at > {since} AND seen_at < {until}
        UNION SELECT p.valid_from FROM gpuledger.node_states s
              JOIN gpuledger.price_rows p ON p.instance_type = lower(s.instance_type)
              WHERE s.life_id = lives.id AND p.valid_from > {since} AND p.valid_from < {until}
    ) point,
    LATERAL (
        SELECT instance_type, region, capacity_type, node_gpus FROM gpuledger.node_states WHERE life_id = lives.id
        ORDER BY CASE WHEN seen_at <= point.at THEN version END DESC NULLS LAST, version LIMIT 1
    ) s
), events AS (
    SELECT life_id, edge.at, id, share, gpus, edge.step, 0 AS price_step, 0 AS priced_step, 0 AS node_gpus_step
    FROM bound, LATERAL (VALUES (since, 1), (until, -1)) edge(at, step)
    UNION ALL
    SELECT n.id, edge.at, NULL, NULL, NULL, edge.step, 0, 0, 0
    FROM lives,
    LATERAL (SELECT id, least(coalesce(deleted_at, now()), {until}) AS until, greatest({since}, coalesce(created_at, (
                 SELECT min(seen_at) FROM gpuledger.node_states WHERE life_id = lives.id))) AS since
             FROM gpuledger.node_lives WHERE id = lives.id OFFSET 0) n,
    LATERAL (VALUES (n.since, 1), (n.until, -1)) edge(at, step)
    WHERE n.since < n.until
    UNION ALL
    SELECT life_id, at, NULL, NULL, NULL, 0,
           coalesce(price, 0) - coalesce(lag(price) OVER line, 0),
           num_nonnulls(price) - num_nonnulls(lag(price) OVER line),
           coalesce(node_gpus, 0) - coalesce(lag(node_gpus) OVER line, 0)
    FROM rates WINDOW line AS (PARTITION BY life_id COLLATE "C" ORDER BY at)
), stretches AS (
    SELECT life_id COLLATE "C" AS life_id, at, id COLLATE "C" AS id, share, gpus, step,
           CASE WHEN sum(step) OVER line > 0 THEN date_part('epoch', lead(at) OVER line - at) ELSE 0 END AS seconds,
           coalesce(sum(share * step) OVER line, 0) AS taken,
           coalesce(sum(step) FILTER (WHERE id IS NOT NULL) OVER line, 0) = 0 AS empty,
           sum(price_step) OVER line AS price,
           sum(priced_step) OVER line > 0 AS priced,
           greatest(0, sum(CAST(node_gpus_step AS double precision) - coalesce(gpus, 0) * step) OVER line) AS free_gpus
    FROM events WINDOW line AS (PARTITION BY life_id COLLATE "C" ORDER BY at)
), totals AS (
    -- Where the requests come to more than the machine, they share its price in proportion.
    SELECT life_id, id, share, gpus, step, priced,
           coalesce(sum(seconds) OVER earlier, 0) AS seconds,
           coalesce(sum(seconds) FILTER (WHERE priced) OVER earlier, 0) AS priced_seconds,
           coalesce(sum(seconds) FILTER (WHERE empty AND NOT priced) OVER earlier, 0) AS unpriced_empty_seconds,
           coalesce(sum(seconds * price / greatest(taken, 1)) OVER earlier, 0) AS whole_cost,
           coalesce(sum(seconds * price * greatest(1 - taken, 0)) OVER earlier, 0) AS idle_cost,
           coalesce(sum(seconds * free_gpus) OVER earlier, 0) AS idle_gpu_seconds
    FROM stretches
    WINDOW earlier AS (PARTITION BY life_id ORDER BY at GROUPS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
), parts AS (
    SELECT id, life_id, sum(-step * seconds) AS seconds, sum(-step * seconds * gpus) AS gpu_seconds,
           sum(-step * (seconds - CASE WHEN share IS NULL THEN 0 ELSE priced_seconds END)) AS unpriced_seconds,
           CASE WHEN bool_or(priced AND step = 1) OR sum(-step * priced_seconds) > 0
                THEN sum(-step * whole_cost) * max(share) END AS cost
    FROM totals WHERE id IS NOT NULL GROUP BY id, life_id
    UNION ALL
    SELECT NULL, life_id, max(seconds), max(idle_gpu_seconds), max(unpriced_empty_seconds),
           CASE WHEN max(priced_seconds) > 0 THEN max(idle_cost) END
    FROM totals WHERE life_id IS NOT NULL GROUP BY life_id HAVING max(seconds) > 0
)
SELECT id COLLATE "default" AS id, life_id COLLATE "default" AS machine_id,
       seconds / 3600 AS hours, gpu_seconds / 3600 AS gpu_hours, abs(round(cost / 3600 * 1e9)) / 1e9 AS cost,
       abs(round(unpriced_seconds * 1e3)) / 3.6e6 AS unpriced_hours
FROM parts
"""

_IN_A_PERIOD = SWEEP.format(
    since="$1",
    until="$2",
    tasks="gpuledger.task_rows t LEFT JOIN gpuledger.node_states s ON s.id = t.node_state_id",
    # In three parts, so that each has an index that reads little, however long ago the period was.
    overlapping="""t.scheduled_at < $2 AND (t.closed_at > $1 OR t.closed_at IS NULL OR t.scheduled_at >= $1) AND (
        t.closed_at BETWEEN $1 AND $2 + '24 hours' OR t.closed_at IS NULL
        OR (t.closed_at - t.scheduled_at > '1 day' AND t.scheduled_at < $2))""",
    lives="""SELECT id FROM gpuledger.node_lives
        WHERE (deleted_at > $1 OR deleted_at IS NULL) AND (created_at < $2 OR created_at IS NULL)
        UNION SELECT life_id FROM bound WHERE life_id IS NOT NULL""",
)
_AROUND_ONE_TASK = SWEEP.format(
    since="own.scheduled_at",
    until="coalesce(own.closed_at, now())",
    tasks="""gpuledger.node_states s CROSS JOIN LATERAL (
        SELECT * FROM gpuledger.task_rows
        WHERE node_state_id = s.id AND scheduled_at <= greatest(own.scheduled_at, coalesce(own.closed_at, now()))
          AND coalesce(closed_at, 'infinity') >= least(own.scheduled_at, own.closed_at) OFFSET 0) t""",
    overlapping="s.life_id = host.life_id",
    lives="SELECT host.life_id AS id",
)

COSTS_BETWEEN = f"""
CREATE FUNCTION gpuledger.costs_between(timestamptz, timestamptz)
RETURNS TABLE (id text, machine_id text, hours double precision, gpu_hours double precision,
               cost double precision, unpriced_hours double precision)
LANGUAGE sql STABLE AS $sweep$ {_IN_A_PERIOD} $sweep$
"""

VIEWS = f"""
CREATE VIEW gpuledger.costs AS
SELECT own.id,
       CASE WHEN own.scheduled_at IS NOT NULL THEN part.cost
            WHEN own.started_at IS NULL AND own.state <> 'lost' THEN 0 END AS cost,
       coalesce(part.unpriced_hours, gpuledger.span(own.scheduled_at, coalesce(own.closed_at, now())) / 3600, 0)
           AS unpriced_hours
FROM gpuledger.task_rows own
LEFT JOIN gpuledger.node_states host ON host.id = own.node_state_id
LEFT JOIN LATERAL (
    SELECT cost, unpriced_hours FROM ({_AROUND_ONE_TASK}) swept WHERE swept.id = own.id OFFSET 0
) part ON true;

CREATE VIEW gpuledger.runs AS
SELECT platform, cluster, namespace, engine, min(project) AS project, min(domain) AS domain, username,
       min(workflow) AS workflow, run_id,
       CASE WHEN bool_or(state = 'running') THEN 'running'
            WHEN bool_or(state = 'starting') THEN 'starting'
            WHEN bool_or(state = 'pending') THEN 'pending'
            WHEN bool_or(state = 'queued') THEN 'queued'
            WHEN min(state) = max(state) THEN min(state)
            ELSE 'mixed' END AS state,
       NOT bool_or(task.started) AS never_started,
       count(*) AS tasks,
       count(*) FILTER (WHERE task.started) AS started_tasks,
       count(*) FILTER (WHERE state = 'queued') AS queued_tasks,
       count(*) FILTER (WHERE state = 'running') AS running_tasks,
       count(*) FILTER (WHERE state = 'succeeded') AS succeeded_tasks,
       count(*) FILTER (WHERE state = 'failed') AS failed_tasks,
       min(created_at) AS created_at,
       max(created_at) AS last_created_at,
       min(started_at) AS started_at,
       CASE WHEN bool_and(closed_at IS NOT NULL) THEN max(finished_at) END AS finished_at,
       max(gpuledger.span(created_at, coalesce(started_at, closed_at, now()))) AS longest_wait_seconds,
       array_remove(array_agg(DISTINCT project), NULL) AS projects,
       array_remove(array_agg(DISTINCT workflow), NULL) AS workflows
FROM gpuledger.task_rows, LATERAL (SELECT started_at IS NOT NULL OR state IN ('running', 'succeeded') AS started) task
WHERE run_id IS NOT NULL
-- Metaflow and Airflow number each workflow's runs apart. Other engines may name a run's workflow in several ways.
GROUP BY platform, cluster, namespace, engine, username, run_id,
         CASE WHEN engine IN ('metaflow', 'airflow') THEN workflow END;

CREATE VIEW gpuledger.usage AS
SELECT id, gpu_utilisation_percent, peak_gpu_memory_bytes, mean_cpu_cores, peak_rss_bytes FROM gpuledger.usage_rows;

CREATE VIEW gpuledger.prices AS
SELECT instance_type, nullif(region, '') AS region, nullif(capacity_type, '') AS capacity_type, price_per_hour,
       nullif(valid_from, '-infinity') AS valid_from
FROM gpuledger.price_rows;

CREATE VIEW gpuledger.people AS SELECT username, name, email FROM gpuledger.person_rows;
"""


def upgrade():
    for statements in (TABLES, WEIGHT, COSTS_BETWEEN, VIEWS):
        op.execute(statements)
