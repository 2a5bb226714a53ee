"""Sums of whole days, the statements of closed months, and the triggers that tell when the past has changed."""

from alembic import context, op

revision = "0014"
down_revision = "0013"

TABLES = """
CREATE TABLE gpuledger.statement_rows (
    month text PRIMARY KEY,
    since timestamptz NOT NULL,
    until timestamptz NOT NULL,
    timezone text NOT NULL,
    currency text NOT NULL,
    split text NOT NULL,
    closed_at timestamptz NOT NULL,
    gaps jsonb NOT NULL,
    budgets jsonb NOT NULL,
    people jsonb NOT NULL
);
CREATE VIEW gpuledger.statements AS
SELECT month, since, until, timezone, currency, split, closed_at FROM gpuledger.statement_rows;

CREATE TABLE gpuledger.days (
    id bigserial PRIMARY KEY,
    since timestamptz NOT NULL,
    until timestamptz NOT NULL,
    statement text REFERENCES gpuledger.statement_rows,
    is_stale boolean NOT NULL DEFAULT false,
    lacks_labels text[] NOT NULL DEFAULT '{}',
    standings jsonb NOT NULL DEFAULT '[]',
    owners jsonb NOT NULL DEFAULT '[]'
);
CREATE UNIQUE INDEX days_time ON gpuledger.days (since, coalesce(statement, ''));

-- Tasks that are alike in all that a report can be by, and each kind of machine's idle part.
CREATE TABLE gpuledger.day_sums (
    day_id bigint NOT NULL REFERENCES gpuledger.days ON DELETE CASCADE,
    era timestamptz,
    tasks double precision,
    continued double precision,
    bound double precision,
    priced double precision,
    gpu_hours double precision,
    cost double precision,
    unpriced_hours double precision,
    wait double precision,
    waited double precision,
    busy double precision,
    measured double precision,
    is_idle boolean NOT NULL,
    cluster text,
    namespace text,
    project text,
    username text,
    workflow text,
    instance_type text,
    gpu_model text,
    capacity_type text,
    quotas text[],
    labels jsonb
);
CREATE INDEX day_sums_day ON gpuledger.day_sums (day_id);

-- A summary's tasks that outlasted its day. All but their cost is looked up when it is asked for.
CREATE TABLE gpuledger.day_tasks (
    day_id bigint NOT NULL REFERENCES gpuledger.days ON DELETE CASCADE,
    span timestamptz NOT NULL,
    hours double precision,
    gpu_hours double precision,
    cost double precision,
    unpriced_hours double precision,
    id text NOT NULL
);
CREATE INDEX day_tasks_day ON gpuledger.day_tasks (day_id);

CREATE TABLE gpuledger.day_demand (
    day_id bigint NOT NULL REFERENCES gpuledger.days ON DELETE CASCADE,
    since timestamptz NOT NULL,
    wanted double precision NOT NULL,
    held double precision NOT NULL,
    present double precision NOT NULL,
    assumed double precision NOT NULL,
    peak_wanted double precision NOT NULL,
    peak_held double precision NOT NULL,
    peak_waiting double precision NOT NULL,
    is_total boolean NOT NULL,
    lines_by text NOT NULL,
    cluster text,
    key text
);
CREATE INDEX day_demand_day ON gpuledger.day_demand (day_id, lines_by);

-- Past time whose rows have changed since `days` was last looked over.
CREATE TABLE gpuledger.changes (since timestamptz NOT NULL, until timestamptz NOT NULL);

CREATE INDEX node_states_type ON gpuledger.node_states (lower(instance_type));
CREATE INDEX task_rows_long_lived ON gpuledger.task_rows (closed_at, created_at) WHERE closed_at - created_at > '1 day';
CREATE STATISTICS gpuledger.task_rows_life ON (closed_at - created_at) FROM gpuledger.task_rows;

-- Such a wait is not one that the pool owes the team for.
CREATE FUNCTION gpuledger.is_own_wait(reason text) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT reason IN ('user-limit', 'project-limit', 'budget', 'too-large', 'other-gate', 'claim', 'gathering') IS TRUE
$$;

CREATE OR REPLACE VIEW gpuledger.task_spans AS
SELECT t.id, coalesce(a.valid_from, '-infinity') AS span, nullif(a.valid_from, '-infinity') AS valid_from,
       a.valid_until, t.cluster, t.namespace, t.node_state_id, t.gpus, t.requests, t.requested_gpu_models,
       t.created_at, t.scheduled_at, t.started_at, t.closed_at, t.exit_code,
       CASE WHEN a.id IS NULL THEN t.project ELSE a.project END AS project,
       CASE WHEN a.id IS NULL THEN t.username ELSE a.username END AS username,
       CASE WHEN a.id IS NULL THEN t.workflow ELSE a.workflow END AS workflow,
       CASE WHEN a.id IS NULL THEN t.labels ELSE a.labels END AS labels,
       CASE WHEN a.id IS NULL THEN t.quotas ELSE a.quotas END AS quotas,
       t.wait_reason
FROM gpuledger.task_rows t LEFT JOIN gpuledger.attribution_spans a USING (id);
"""

# Triggers see the writes of every release, and those made by hand. They only add rows, so no writer waits for another.
# Nothing is summarised or closed until 15 minutes after its end, so what happens now needs no note.
_PAST = "clock_timestamp() - interval '10 minutes'"
# With their owner's rights, so that whoever could write a table before still can.
_TRIGGER = "RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off"
_NOTE = f"""
INSERT INTO gpuledger.changes
SELECT min(since), max(coalesce(until, 'infinity')) FROM ({{times}}) times(since, until)
WHERE since < {_PAST} GROUP BY date_trunc('day', since);"""

_LIFE = "SELECT least(n.created_at, r.seen_at) FROM gpuledger.node_lives n WHERE n.id = r.life_id"
# What was open in a silent cluster counted up to its last news. With an end, it counts up to that.
_STATE_BEGAN = "least(valid_from, gpuledger.silent_since(cluster))"
_NEXT_STATE = "SELECT min(valid_from) FROM gpuledger.{} WHERE id = r.id AND version > r.version"
# A task that names a quota before its first state counts under that state. The tasks that are open, or ended about
# then, are read once for all the new quotas, and not at all if there is none.
_BEFORE_A_FIRST_STATE = """
WITH born AS MATERIALIZED (
    SELECT cluster, name, date_trunc('hour', valid_from, 'UTC') AS at FROM {rows} r
    WHERE TG_OP = 'INSERT' AND NOT EXISTS (SELECT FROM gpuledger.quota_states WHERE id = r.id AND version < r.version)
), named AS MATERIALIZED (
    SELECT cluster, unnest(quotas) AS name, min(created_at) AS created_at FROM (
        SELECT cluster, quotas, created_at FROM gpuledger.task_rows WHERE closed_at IS NULL
        UNION ALL
        SELECT ended.* FROM (SELECT DISTINCT at FROM born) hours, LATERAL (
            SELECT cluster, quotas, created_at FROM gpuledger.task_rows
            WHERE closed_at BETWEEN at - interval '1 hour' AND at + interval '2 hours' OFFSET 0) ended) tasks
    GROUP BY cluster, quotas)
SELECT min(created_at), CAST(NULL AS timestamptz) FROM named
WHERE EXISTS (TABLE born) AND (cluster, name) IN (SELECT cluster, name FROM born)"""
_STATES = """life_id, version, seen_at, instance_type, zone, region, gpu_model, capacity_type, node_gpus,
    node_labels ->> 'topology.k8s.aws/zone-id', node_cpu_cores, node_memory_bytes, node_gpu_cards, cards_per_gpu,
    nullif(unit_cards, 'null') AS units, nullif(card_memory_mib, 'null') AS memory"""

# For each table: the columns that matter, and the time that a row `r` of {rows} speaks for.
WATCHED = {
    "task_rows": (
        None,
        "SELECT least(created_at, scheduled_at, closed_at), "
        "greatest(created_at, scheduled_at, coalesce(closed_at, 'infinity')) FROM {rows} r",
    ),
    "usage_rows": (
        "id, gpu_utilisation_percent",
        "SELECT at, at FROM {rows} r, "
        "LATERAL (SELECT closed_at AS at FROM gpuledger.task_rows WHERE id = r.id OFFSET 0) t",
    ),
    # A new machine counts from its first state.
    "node_lives": (
        None,
        "SELECT coalesce(created_at, '-infinity'), deleted_at FROM {rows} r WHERE TG_OP = 'DELETE'",
    ),
    "node_states": (
        _STATES,
        f"""SELECT CASE WHEN TG_OP = 'INSERT' AND EXISTS (
                            SELECT FROM gpuledger.node_states WHERE life_id = r.life_id AND version < r.version)
                        THEN seen_at ELSE ({_LIFE}) END, CAST(NULL AS timestamptz)
            FROM {{rows}} r""",
    ),
    "usable_gpu_states": (
        "id, version, cluster, valid_from, gpus, gpu_model",
        f"SELECT {_STATE_BEGAN}, ({_NEXT_STATE.format('usable_gpu_states')}) FROM {{rows}} r "
        "WHERE TG_OP <> 'DELETE' OR gpus IS NOT NULL",
    ),
    # A new state names the team of each task that began under it, also on the days after the next state.
    # A deletion keeps its end, or retention would spoil every day.
    "quota_states": (
        "id, version, cluster, name, valid_from, spec",
        f"""SELECT {_STATE_BEGAN}, CASE WHEN TG_OP <> 'INSERT' THEN ({_NEXT_STATE.format("quota_states")}) END
            FROM {{rows}} r WHERE TG_OP <> 'DELETE' OR spec IS NOT NULL
            UNION ALL ({_BEFORE_A_FIRST_STATE})""",
    ),
    # A catalog has thousands of types that no machine ever had. A deleted point's key may be gone.
    "price_points": (
        "key_id, valid_from, price_per_hour",
        """SELECT valid_from, CAST(NULL AS timestamptz) FROM {rows} r LEFT JOIN gpuledger.price_keys k ON k.id = key_id
           WHERE k.id IS NULL
              OR (SELECT true FROM gpuledger.node_states WHERE lower(instance_type) = k.instance_type LIMIT 1)""",
    ),
    "split_setting": ("split", "SELECT timestamptz '-infinity', CAST(NULL AS timestamptz) FROM {rows} r"),
    # What is open in a silent cluster ends at its last checkpoint.
    "checkpoints": (
        "cluster, resource, seen_at",
        "SELECT seen_at, CAST(NULL AS timestamptz) FROM {rows} r WHERE resource <> 'first-poll'",
    ),
}

# These two are updated all the time, and seldom in a way that changes the past. A day's sums hold nothing but the cost
# of a task that had not ended by then, so its start, its labels and its use can come later.
UPDATES = f"""
CREATE FUNCTION gpuledger.note_task_update() {_TRIGGER} AS $$
DECLARE
    since timestamptz;
BEGIN
    IF (OLD.cluster, OLD.created_at, OLD.gpus, OLD.gpu_cards, OLD.gpu_parts, OLD.cpu_cores, OLD.memory_bytes,
        OLD.requests, OLD.requested_gpu_models, gpuledger.is_own_wait(OLD.wait_reason)) IS DISTINCT FROM
       (NEW.cluster, NEW.created_at, NEW.gpus, NEW.gpu_cards, NEW.gpu_parts, NEW.cpu_cores, NEW.memory_bytes,
        NEW.requests, NEW.requested_gpu_models, gpuledger.is_own_wait(NEW.wait_reason))
       OR (OLD.scheduled_at IS NULL AND (OLD.project, OLD.quotas) IS DISTINCT FROM (NEW.project, NEW.quotas))
       OR (OLD.closed_at IS NOT NULL AND
           (OLD.namespace, OLD.project, OLD.username, OLD.workflow, OLD.labels, OLD.quotas, OLD.started_at)
           IS DISTINCT FROM
           (NEW.namespace, NEW.project, NEW.username, NEW.workflow, NEW.labels, NEW.quotas, NEW.started_at)) THEN
        since := least(OLD.created_at, NEW.created_at, OLD.scheduled_at, NEW.scheduled_at, OLD.closed_at);
    ELSIF (OLD.scheduled_at, OLD.node_state_id) IS DISTINCT FROM (NEW.scheduled_at, NEW.node_state_id) THEN
        since := least(OLD.scheduled_at, NEW.scheduled_at, OLD.closed_at);
    ELSIF (OLD.exit_code IS NULL) <> (NEW.exit_code IS NULL) THEN
        since := (SELECT n.deleted_at FROM gpuledger.node_states s JOIN gpuledger.node_lives n ON n.id = s.life_id
                  WHERE s.id = NEW.node_state_id);
    END IF;
    IF OLD.closed_at IS DISTINCT FROM NEW.closed_at THEN
        since := least(since, OLD.closed_at, NEW.closed_at);
    END IF;
    IF since IS NOT NULL AND OLD.closed_at IS NULL THEN
        since := least(since, gpuledger.silent_since(NEW.cluster));
    END IF;
    IF since < {_PAST} THEN
        INSERT INTO gpuledger.changes VALUES (since, greatest(
            coalesce(OLD.closed_at, 'infinity'), coalesce(NEW.closed_at, 'infinity'),
            OLD.scheduled_at, NEW.scheduled_at));
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER note_update AFTER UPDATE ON gpuledger.task_rows
FOR EACH ROW EXECUTE FUNCTION gpuledger.note_task_update();

CREATE FUNCTION gpuledger.note_life_update() {_TRIGGER} AS $$
DECLARE
    since timestamptz := least(
        CASE WHEN (OLD.created_at, OLD.former_ids) IS DISTINCT FROM (NEW.created_at, NEW.former_ids)
             THEN coalesce(least(OLD.created_at, NEW.created_at), '-infinity') END,
        CASE WHEN OLD.deleted_at IS DISTINCT FROM NEW.deleted_at
             THEN least(OLD.deleted_at, NEW.deleted_at, gpuledger.silent_since(NEW.cluster)) END,
        CASE WHEN OLD.replaced_at IS DISTINCT FROM NEW.replaced_at THEN least(OLD.replaced_at, NEW.replaced_at) END);
BEGIN
    IF since < {_PAST} THEN
        INSERT INTO gpuledger.changes VALUES (since, 'infinity');
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER note_update AFTER UPDATE ON gpuledger.node_lives
FOR EACH ROW EXECUTE FUNCTION gpuledger.note_life_update();
"""


def _triggers(table, columns, times):
    events = {"insert": ("NEW TABLE AS later", "later"), "delete": ("OLD TABLE AS earlier", "earlier")}
    if columns:
        differing = "(SELECT {columns} FROM {0} EXCEPT SELECT {columns} FROM {1})"
        both = (differing.format(*pair, columns=columns) for pair in (("earlier", "later"), ("later", "earlier")))
        events["update"] = ("OLD TABLE AS earlier NEW TABLE AS later", f"({' UNION ALL '.join(both)})")
    for event, (tables, rows) in events.items():
        yield f"""
            CREATE FUNCTION gpuledger.note_{table}_{event}() {_TRIGGER} AS $$
            BEGIN {_NOTE.format(times=times.format(rows=rows))} RETURN NULL; END $$;
            CREATE TRIGGER note_{event} AFTER {event} ON gpuledger.{table} REFERENCING {tables}
            FOR EACH STATEMENT EXECUTE FUNCTION gpuledger.note_{table}_{event}()"""


def upgrade():
    for statements in (TABLES, UPDATES, *(each for table, how in WATCHED.items() for each in _triggers(table, *how))):
        op.execute(statements)
    # Autovacuum would fill `task_rows_life` only once a tenth of the rows had changed. This reads a sample.
    if not context.config.attributes["new_ledger"]:
        op.execute("ANALYZE gpuledger.task_rows (created_at, closed_at), gpuledger.node_states")
