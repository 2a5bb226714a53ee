"""Whose a task was at each time, one store for all prices, and no cost for a cluster that is no longer heard from."""

from functools import partial

from alembic import op

revision = "0009"
down_revision = "0008"

# `price_rows` stays empty. The previous release writes to it with ON CONFLICT, which a view would not take.
PRICES = """
ALTER TABLE gpuledger.price_keys DROP CONSTRAINT price_keys_check;

CREATE FUNCTION gpuledger.pass_price_on() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'DELETE' THEN
        DELETE FROM gpuledger.price_keys WHERE (zone, gpu_model, gpus, source) = ('', '', -1, 'import');
    ELSE
        WITH key AS (
            INSERT INTO gpuledger.price_keys (instance_type, region, capacity_type, zone, gpu_model, gpus, source)
            VALUES (NEW.instance_type, NEW.region, NEW.capacity_type, '', '', -1, 'import')
            ON CONFLICT (instance_type, region, capacity_type, zone, gpu_model, gpus, source)
            DO UPDATE SET source = excluded.source RETURNING id)
        INSERT INTO gpuledger.price_points SELECT id, NEW.valid_from, NEW.price_per_hour FROM key
        ON CONFLICT (key_id, valid_from) DO UPDATE SET price_per_hour = excluded.price_per_hour;
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER inserts BEFORE INSERT ON gpuledger.price_rows FOR EACH ROW EXECUTE FUNCTION gpuledger.pass_price_on();
WITH moved AS (DELETE FROM gpuledger.price_rows RETURNING *) INSERT INTO gpuledger.price_rows TABLE moved;
CREATE TRIGGER deletes BEFORE DELETE ON gpuledger.price_rows EXECUTE FUNCTION gpuledger.pass_price_on();

CREATE OR REPLACE VIEW gpuledger.price_list AS
SELECT instance_type, nullif(region, '') AS region, nullif(capacity_type, '') AS capacity_type, price_per_hour,
       nullif(valid_from, '-infinity') AS valid_from,
       nullif(zone, '') AS zone, nullif(gpu_model, '') AS gpu_model, nullif(gpus, -1) AS gpus, source
FROM gpuledger.price_keys JOIN gpuledger.price_points ON key_id = id;

CREATE OR REPLACE VIEW gpuledger.prices AS
SELECT instance_type, region, capacity_type, price_per_hour, valid_from FROM gpuledger.price_list
WHERE source = 'import' AND num_nonnulls(zone, gpu_model, gpus) = 0;
"""

LEFTOVERS = """
UPDATE gpuledger.node_lives SET former_ids = '{}' WHERE former_ids IS NULL;
ALTER TABLE gpuledger.node_lives ALTER former_ids SET DEFAULT '{}', ALTER former_ids SET NOT NULL;
DROP FUNCTION gpuledger.request_spans;
"""

# Only a task whose owner, labels or quotas changed on its node has rows here, and they cover all of time.
# A change is dated when it is written, so a report that could be made before it stays as it was. A trigger sees
# the row before and after the merge, whichever replica or release writes it.
ATTRIBUTIONS = """
CREATE TABLE gpuledger.attribution_spans (
    id text REFERENCES gpuledger.task_rows ON DELETE CASCADE,
    valid_from timestamptz,
    valid_until timestamptz,
    project text,
    username text,
    workflow text,
    labels jsonb,
    quotas text[],
    PRIMARY KEY (id, valid_from)
);

CREATE FUNCTION gpuledger.begin_span() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    last_from timestamptz := (SELECT max(valid_from) FROM gpuledger.attribution_spans WHERE id = OLD.id);
    changed_at timestamptz := greatest(clock_timestamp(), OLD.scheduled_at, last_from) + '1 microsecond';
BEGIN
    INSERT INTO gpuledger.attribution_spans
    VALUES (OLD.id, coalesce(last_from, '-infinity'), changed_at,
            OLD.project, OLD.username, OLD.workflow, OLD.labels, OLD.quotas),
           (OLD.id, changed_at, NULL, NEW.project, NEW.username, NEW.workflow, NEW.labels, NEW.quotas)
    ON CONFLICT (id, valid_from) DO UPDATE SET valid_until = excluded.valid_until;
    RETURN NULL;
END
$$;
-- A replay that completes the row of an ended pod changes nothing about the pod.
CREATE TRIGGER reattributed AFTER UPDATE ON gpuledger.task_rows FOR EACH ROW
WHEN (OLD.scheduled_at IS NOT NULL AND (OLD.closed_at IS NULL OR NEW.version > OLD.version)
      AND (OLD.project, OLD.username, OLD.workflow, OLD.labels, OLD.quotas)
          IS DISTINCT FROM (NEW.project, NEW.username, NEW.workflow, NEW.labels, NEW.quotas))
EXECUTE FUNCTION gpuledger.begin_span();

-- Each task once for each of its spans. An open end is NULL, and `span` is the start as a key.
CREATE VIEW gpuledger.task_spans AS
SELECT t.id, coalesce(a.valid_from, '-infinity') AS span, nullif(a.valid_from, '-infinity') AS valid_from,
       a.valid_until, t.cluster, t.namespace, t.node_state_id, t.gpus, t.requests, t.requested_gpu_models,
       t.created_at, t.scheduled_at, t.started_at, t.closed_at, t.exit_code,
       CASE WHEN a.id IS NULL THEN t.project ELSE a.project END AS project,
       CASE WHEN a.id IS NULL THEN t.username ELSE a.username END AS username,
       CASE WHEN a.id IS NULL THEN t.workflow ELSE a.workflow END AS workflow,
       CASE WHEN a.id IS NULL THEN t.labels ELSE a.labels END AS labels,
       CASE WHEN a.id IS NULL THEN t.quotas ELSE a.quotas END AS quotas
FROM gpuledger.task_rows t LEFT JOIN gpuledger.attribution_spans a USING (id);
"""

# NULL while the cluster is being recorded. With its owner's rights, so that a grant on the view `costs` is enough.
SILENT_SINCE = """
CREATE FUNCTION gpuledger.silent_since(text) RETURNS timestamptz
LANGUAGE sql STABLE STRICT PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT max(seen_at) FROM gpuledger.checkpoints WHERE cluster = $1 AND resource <> 'first-poll'
    HAVING max(seen_at) < now() - interval '15 minutes'
$$
"""

# The price of one kind of machine over time, as two arrays. The key with the lowest rank wins. A key never ends, so
# a point counts unless a better key has begun. `ledger/imports/price_keys.py` has the same order.
_TIME_LINE = """
SELECT array_agg(at ORDER BY at) AS times, array_agg(price ORDER BY at) AS prices
FROM (
    SELECT *, min(rank) OVER (ORDER BY at) AS best FROM (
        SELECT ARRAY[k.source = 'sync', k.gpu_model = '', k.gpus = -1, k.capacity_type = '',
                     k.zone = '', k.zone IS DISTINCT FROM kind.zone, k.region = ''] AS rank,
               point.at, point.price_per_hour AS price
        FROM gpuledger.price_keys k, LATERAL (
            -- The price that held when the kind's time began, and each change until it ended. Both are index probes.
            (SELECT kind.since AS at, price_per_hour FROM gpuledger.price_points
             WHERE key_id = k.id AND valid_from <= kind.since ORDER BY valid_from DESC LIMIT 1)
            UNION ALL
            SELECT valid_from, price_per_hour FROM gpuledger.price_points
            WHERE key_id = k.id AND valid_from > kind.since AND valid_from < kind.until OFFSET 0) point
        WHERE k.instance_type = kind.instance_type AND k.region IN ('', kind.region)
          AND k.capacity_type IN ('', kind.capacity_type) AND k.zone IN ('', kind.zone, kind.zone_id)
          AND k.gpu_model IN ('', kind.gpu_model) AND (k.gpus = -1 OR k.gpus = kind.cards)
        UNION ALL
        SELECT array_fill(true, ARRAY[8]), kind.since, NULL  -- Unpriced, until any key begins.
    ) offered
) ranked WHERE rank = best
"""

# Walks each machine's time line from {since} to {until}. Between two events the price and the tasks on the machine
# stay the same, so a task's cost is its share times the difference of a running total between its two ends.
# A task whose request changed enters once for each request, and so for each change in its part of a card.
# Prices are looked up once for each kind of machine, and each machine takes only the changes of its own time.
# Gives a row for each task, or where {by_span} for each of its attribution spans. Each machine has a row with no id:
# its idle part.
SWEEP = """
WITH bound AS (
    SELECT t.id, coalesce(a.valid_from, '-infinity') AS span, s.life_id, coalesce(request.gpus, t.gpus) AS gpus,
           least(greatest(held.since, request.since, card.since), held.until) AS since,
           greatest(held.since, least(held.until, request.until, card.until)) AS until,
           CASE WHEN whole.weight > 0 THEN least(1, part.weight / whole.weight) END AS share
    FROM {tasks}
    LEFT JOIN LATERAL gpuledger.held_spans(t.requests) request ON true
    -- A task ends with its machine if it was not seen to exit, and at the latest when another takes that name.
    -- OFFSET 0 keeps the planner from repeating the lookup at each use.
    CROSS JOIN LATERAL (SELECT least(coalesce(t.closed_at, gpuledger.silent_since(t.cluster), now()), (
        SELECT least(replaced_at, CASE WHEN t.exit_code IS NULL THEN deleted_at END)
        FROM gpuledger.node_lives WHERE id = s.life_id)) AS at OFFSET 0) ending
    LEFT JOIN gpuledger.attribution_spans a ON {by_span} AND a.id = t.id
    CROSS JOIN LATERAL (
        SELECT greatest(t.scheduled_at, a.valid_from, {since}) AS since,
               greatest(t.scheduled_at, a.valid_from, {since}, least(ending.at, a.valid_until, {until})) AS until) held
    LEFT JOIN LATERAL gpuledger.card_spans(t.gpu_parts, t.node_state_id, held.since, held.until) card ON true,
    LATERAL (SELECT (SELECT split FROM gpuledger.split_setting) AS split,
                    coalesce(s.node_gpu_cards, s.node_gpus, 0) AS cards) machine,
    LATERAL (SELECT gpuledger.split_weight(
        machine.split, machine.cards,
        coalesce(card.cards, request.gpu_cards, request.gpus * coalesce(s.cards_per_gpu, 1),
                 t.gpu_cards, t.gpus * coalesce(s.cards_per_gpu, 1), 0),
        coalesce(request.cpu_cores, t.cpu_cores, 0), coalesce(request.memory_bytes, t.memory_bytes, 0)) AS weight) part,
    LATERAL (SELECT gpuledger.split_weight(
        machine.split, machine.cards, machine.cards, s.node_cpu_cores, s.node_memory_bytes) AS weight) whole
    WHERE (request.since > card.until OR card.since > request.until) IS NOT TRUE
      AND (a.valid_until <= {since} OR a.valid_from >= least(ending.at, {until})) IS NOT TRUE AND {overlapping}
), lives AS (
    SELECT * FROM (
        SELECT id AS life_id, greatest({since}, coalesce(created_at, (
                   SELECT min(seen_at) FROM gpuledger.node_states WHERE life_id = n.id))) AS since,
               least(coalesce(deleted_at, gpuledger.silent_since(cluster), now()), {until}) AS until
        FROM gpuledger.node_lives n WHERE {lives}) alive
    WHERE since < until
), charged AS (
    -- A task can be seen to outlast its machine.
    SELECT life_id, min(since) AS since, max(until) AS until
    FROM (SELECT life_id, since, until FROM bound WHERE life_id IS NOT NULL UNION ALL TABLE lives) spans
    GROUP BY life_id
), kinds AS (
    SELECT lower(s.instance_type) AS instance_type, lower(s.region) AS region, s.capacity_type, lower(s.zone) AS zone,
           lower(s.node_labels ->> 'topology.k8s.aws/zone-id') AS zone_id, upper(s.gpu_model) AS gpu_model,
           gpuledger.whole_cards(coalesce(s.node_gpu_cards, s.node_gpus), s.gpu_model) AS cards,
           min(span.since) AS since, max(span.until) AS until, array_agg(charged.life_id) AS life_ids,
           array_agg(span.since) AS starts, array_agg(span.until) AS ends, array_agg(s.node_gpus) AS node_gpus
    FROM charged,
    -- A machine's first state also holds before it was seen, and each holds until any later one was.
    LATERAL (SELECT *, CASE WHEN lead(version) OVER newest_first IS NULL THEN '-infinity' ELSE seen_at END AS since,
                    coalesce(min(seen_at) OVER (newest_first ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING),
                             'infinity') AS until
             FROM gpuledger.node_states WHERE life_id = charged.life_id
             WINDOW newest_first AS (ORDER BY version DESC)) s,
    LATERAL (SELECT greatest(charged.since, s.since) AS since, least(charged.until, s.until) AS until) span
    WHERE span.since < s.until AND span.since <= span.until
    GROUP BY 1, 2, 3, 4, 5, 6, 7
), priced_kinds AS MATERIALIZED (
    SELECT kind.life_ids, kind.starts, kind.ends, kind.node_gpus, line.* FROM kinds kind, LATERAL ({time_line}) line
), rates AS (
    SELECT span.life_id, greatest(point.at, span.since) AS at, span.node_gpus, point.price
    FROM priced_kinds k,
    unnest(k.life_ids, k.starts, k.ends, k.node_gpus) span(life_id, since, until, node_gpus),
    LATERAL (SELECT width_bucket(span.since, k.times) AS first, width_bucket(span.until, k.times) AS last) place,
    LATERAL (SELECT unnest(k.times[place.first : place.last]) AS at,
                    unnest(k.prices[place.first : place.last]) AS price) point
    WHERE point.at < span.until OR point.at <= span.since
), events AS (
    SELECT life_id, edge.at, id, span, share, gpus, edge.step, 0 AS price_step, 0 AS priced_step, 0 AS node_gpus_step
    FROM bound, LATERAL (VALUES (since, 1), (until, -1)) edge(at, step)
    UNION ALL
    SELECT life_id, edge.at, NULL, NULL, NULL, NULL, edge.step, 0, 0, 0
    FROM lives, LATERAL (VALUES (since, 1), (until, -1)) edge(at, step)
    UNION ALL
    SELECT life_id, at, NULL, NULL, NULL, NULL, 0,
           coalesce(price, 0) - coalesce(lag(price) OVER line, 0),
           num_nonnulls(price) - num_nonnulls(lag(price) OVER line),
           coalesce(node_gpus, 0) - coalesce(lag(node_gpus) OVER line, 0)
    FROM rates WINDOW line AS (PARTITION BY life_id COLLATE "C" ORDER BY at)
), stretches AS (
    SELECT life_id COLLATE "C" AS life_id, at, id COLLATE "C" AS id, span, share, gpus, step,
           CASE WHEN sum(step) OVER line > 0 THEN date_part('epoch', lead(at) OVER line - at) ELSE 0 END AS seconds,
           coalesce(sum(share * step) OVER line, 0) AS taken,
           coalesce(sum(step) FILTER (WHERE id IS NOT NULL) OVER line, 0) = 0 AS empty,
           sum(price_step) OVER line AS price,
           sum(priced_step) OVER line > 0 AS priced,
           greatest(0, sum(CAST(node_gpus_step AS double precision) - coalesce(gpus, 0) * step) OVER line) AS free_gpus
    FROM events WINDOW line AS (PARTITION BY life_id COLLATE "C" ORDER BY at)
), totals AS (
    -- Where the requests come to more than the machine, they share its price in proportion.
    SELECT life_id, id, span, share, gpus, step, priced,
           coalesce(sum(seconds) OVER earlier, 0) AS seconds,
           coalesce(sum(seconds) FILTER (WHERE priced) OVER earlier, 0) AS priced_seconds,
           coalesce(sum(seconds) FILTER (WHERE empty AND NOT priced) OVER earlier, 0) AS unpriced_empty_seconds,
           coalesce(sum(seconds * price / greatest(taken, 1)) OVER earlier, 0) AS whole_cost,
           coalesce(sum(seconds * price * greatest(1 - taken, 0)) OVER earlier, 0) AS idle_cost,
           coalesce(sum(seconds * free_gpus) OVER earlier, 0) AS idle_gpu_seconds
    FROM stretches
    WINDOW earlier AS (PARTITION BY life_id ORDER BY at GROUPS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
), parts AS (
    SELECT id, span, life_id, sum(-step * seconds) AS seconds, sum(-step * seconds * gpus) AS gpu_seconds,
           sum(-step * (seconds - CASE WHEN share IS NULL THEN 0 ELSE priced_seconds END)) AS unpriced_seconds,
           CASE WHEN bool_or(priced AND step = 1) OR sum(-step * priced_seconds) > 0
                THEN CASE WHEN min(share) = max(share) THEN sum(-step * whole_cost) * max(share)
                          ELSE sum(-step * whole_cost * share) END END AS cost
    FROM totals WHERE id IS NOT NULL GROUP BY id, span, life_id
    UNION ALL
    SELECT NULL, NULL, life_id, max(seconds), max(idle_gpu_seconds), max(unpriced_empty_seconds),
           CASE WHEN max(priced_seconds) > 0 THEN max(idle_cost) END
    FROM totals WHERE life_id IS NOT NULL GROUP BY life_id HAVING max(seconds) > 0
)
SELECT id COLLATE "default" AS id, life_id COLLATE "default" AS machine_id,
       seconds / 3600 AS hours, gpu_seconds / 3600 AS gpu_hours, abs(round(cost / 3600 * 1e9)) / 1e9 AS cost,
       abs(round(unpriced_seconds * 1e3)) / 3.6e6 AS unpriced_hours, span
FROM parts
"""

_in_a_period = partial(
    SWEEP.format,
    since="$1",
    until="$2",
    tasks="gpuledger.task_rows t LEFT JOIN gpuledger.node_states s ON s.id = t.node_state_id",
    # It ends in three parts, so that each has an index that reads little, however long ago the period was.
    overlapping="""t.scheduled_at < $2 AND (ending.at > $1 OR t.scheduled_at >= $1)
        AND (t.closed_at > $1 OR t.closed_at IS NULL OR t.scheduled_at >= $1) AND (
        t.closed_at BETWEEN $1 AND $2 + '24 hours' OR t.closed_at IS NULL
        OR (t.closed_at - t.scheduled_at > '1 day' AND t.scheduled_at < $2))""",
    lives="(deleted_at > $1 OR deleted_at IS NULL) AND (created_at < $2 OR created_at IS NULL)",
    time_line=_TIME_LINE,
)
_AROUND_ONE_TASK = SWEEP.format(
    since="own.scheduled_at",
    until="coalesce(own.closed_at, now())",
    tasks="""gpuledger.node_states s CROSS JOIN LATERAL (
        SELECT * FROM gpuledger.task_rows
        WHERE node_state_id = s.id AND scheduled_at <= greatest(own.scheduled_at, coalesce(own.closed_at, now()))
          AND coalesce(closed_at, 'infinity') >= least(own.scheduled_at, own.closed_at) OFFSET 0) t""",
    overlapping="s.life_id = host.life_id",
    lives="id = host.life_id",
    by_span="false",
    time_line=_TIME_LINE,
)

_AMOUNTS = "id, machine_id, hours, gpu_hours, cost, unpriced_hours"
_TYPED_AMOUNTS = """id text, machine_id text, hours double precision, gpu_hours double precision,
    cost double precision, unpriced_hours double precision"""

SPAN_COSTS = f"""
CREATE FUNCTION gpuledger.span_costs(timestamptz, timestamptz) RETURNS TABLE ({_TYPED_AMOUNTS}, span timestamptz)
LANGUAGE sql STABLE AS $sweep$ {_in_a_period(by_span="true")} $sweep$
"""

COSTS_BETWEEN = f"""
CREATE OR REPLACE FUNCTION gpuledger.costs_between(timestamptz, timestamptz) RETURNS TABLE ({_TYPED_AMOUNTS})
LANGUAGE sql STABLE AS $sweep$ SELECT {_AMOUNTS} FROM ({_in_a_period(by_span="false")}) swept $sweep$
"""

CHARGES = f"""
CREATE FUNCTION gpuledger.charges_between(timestamptz, timestamptz)
RETURNS TABLE ({_TYPED_AMOUNTS}, project text, username text, workflow text, labels jsonb)
LANGUAGE sql STABLE AS $$
    SELECT {_AMOUNTS}, project, username, workflow, labels
    FROM gpuledger.span_costs($1, $2) c LEFT JOIN LATERAL (
        SELECT project, username, workflow, labels FROM gpuledger.task_spans
        WHERE id = c.id AND span = c.span OFFSET 0) t ON true
$$
"""

COSTS = f"""
CREATE OR REPLACE VIEW gpuledger.costs AS
SELECT own.id,
       CASE WHEN own.scheduled_at IS NOT NULL THEN part.cost
            WHEN own.started_at IS NULL AND own.state <> 'lost' THEN 0 END AS cost,
       coalesce(part.unpriced_hours, gpuledger.span(
           own.scheduled_at, coalesce(own.closed_at, gpuledger.silent_since(own.cluster), now())) / 3600, 0)
           AS unpriced_hours
FROM gpuledger.task_rows own
LEFT JOIN gpuledger.node_states host ON host.id = own.node_state_id
LEFT JOIN LATERAL (
    SELECT cost, unpriced_hours FROM ({_AROUND_ONE_TASK}) swept WHERE swept.id = own.id OFFSET 0
) part ON true;
"""


def upgrade():
    for statements in (PRICES, LEFTOVERS, ATTRIBUTIONS, SILENT_SINCE, SPAN_COSTS, COSTS_BETWEEN, CHARGES, COSTS):
        op.execute(statements)
