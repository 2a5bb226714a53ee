"""Placements, machines and coverage."""

from alembic import op

revision = "0001"
down_revision = None

TABLES = """
CREATE TABLE gpuledger.node_lives (
    id text PRIMARY KEY,
    platform text NOT NULL,
    cluster text NOT NULL,
    node_name text NOT NULL,
    created_at timestamptz,
    deleted_at timestamptz,
    first_version bigint NOT NULL,
    deleted_version bigint
);
CREATE INDEX node_lives_name ON gpuledger.node_lives (node_name);
CREATE INDEX node_lives_deleted ON gpuledger.node_lives (deleted_at);

CREATE TABLE gpuledger.node_states (
    id bigserial PRIMARY KEY,
    life_id text NOT NULL REFERENCES gpuledger.node_lives ON DELETE CASCADE,
    version bigint NOT NULL,
    seen_at timestamptz NOT NULL,
    digest text NOT NULL,
    instance_id text,
    instance_type text,
    zone text,
    region text,
    gpu_model text,
    capacity_type text,
    node_labels jsonb,
    node_gpus bigint,
    node_cpu_cores double precision,
    node_memory_bytes bigint,
    node_gpu_cards double precision,
    cards_per_gpu double precision
);
CREATE UNIQUE INDEX node_states_life ON gpuledger.node_states (life_id, version);
CREATE INDEX node_states_instance ON gpuledger.node_states (instance_id);

CREATE TABLE gpuledger.task_rows (
    version bigint NOT NULL,
    bound_version bigint,
    final_version bigint,
    node_state_id bigint,
    created_at timestamptz,
    released_at timestamptz,
    scheduled_at timestamptz,
    started_at timestamptz,
    finished_at timestamptz,
    closed_at timestamptz,
    gpus bigint,
    gpu_cards double precision,
    cpu_cores double precision,
    memory_bytes bigint,
    attempt integer,
    map_index integer,
    exit_code integer,
    was_held boolean NOT NULL,
    id text PRIMARY KEY,
    platform text NOT NULL,
    cluster text NOT NULL,
    state text NOT NULL,
    reason text,
    pod_uid text,
    namespace text,
    pod_name text,
    node_name text,
    engine text,
    project text,
    domain text,
    username text,
    workflow text,
    run_id text,
    step text,
    task_id text,
    labels jsonb,
    annotations jsonb
);
CREATE INDEX task_rows_run ON gpuledger.task_rows (run_id);
CREATE INDEX task_rows_pod_uid ON gpuledger.task_rows (pod_uid);
CREATE INDEX task_rows_pod_name ON gpuledger.task_rows (pod_name);
CREATE INDEX task_rows_user ON gpuledger.task_rows (username, created_at);
CREATE INDEX task_rows_created ON gpuledger.task_rows (created_at);
CREATE INDEX task_rows_closed ON gpuledger.task_rows (closed_at);
CREATE INDEX task_rows_node_name ON gpuledger.task_rows (node_name, bound_version);
CREATE INDEX task_rows_node_state ON gpuledger.task_rows (node_state_id);

CREATE TABLE gpuledger.checkpoints (
    cluster text,
    resource text,
    version bigint NOT NULL,
    seen_at timestamptz NOT NULL,
    PRIMARY KEY (cluster, resource)
);

CREATE TABLE gpuledger.gap_rows (
    cluster text,
    resource text,
    reason text,
    started_at timestamptz,
    ended_at timestamptz NOT NULL,
    dropped_rows bigint,
    PRIMARY KEY (cluster, resource, reason, started_at)
);
"""

VIEWS = """
CREATE VIEW gpuledger.placements AS
SELECT t.id, t.platform, t.cluster,
       t.pod_uid, t.namespace, t.pod_name, t.labels, t.annotations,
       t.engine, t.project, t.domain, t.username, t.workflow, t.run_id, t.step, t.task_id, t.attempt, t.map_index,
       t.gpus, t.cpu_cores, t.memory_bytes,
       t.node_name, s.instance_id, s.instance_type, s.zone, s.region, s.gpu_model, s.capacity_type,
       s.node_labels, s.node_gpus, s.node_cpu_cores, s.node_memory_bytes,
       t.created_at, t.released_at, t.scheduled_at, t.started_at, t.finished_at,
       CASE WHEN t.released_at IS NOT NULL THEN gpuledger.span(t.created_at, t.released_at)
            WHEN NOT t.was_held THEN 0
            WHEN t.scheduled_at IS NULL THEN gpuledger.span(t.created_at, t.finished_at)
       END AS queued_seconds,
       CASE WHEN t.released_at IS NOT NULL OR NOT t.was_held
            THEN gpuledger.span(coalesce(t.released_at, t.created_at), t.scheduled_at)
       END AS scheduling_seconds,
       gpuledger.span(t.scheduled_at, t.started_at) AS startup_seconds,
       gpuledger.span(t.started_at, t.finished_at) AS run_seconds,
       t.state, t.reason, t.exit_code
FROM gpuledger.task_rows t
LEFT JOIN gpuledger.node_states s ON s.id = t.node_state_id;

CREATE VIEW gpuledger.machines AS
SELECT n.id, n.platform, n.cluster,
       n.node_name, s.instance_id, s.instance_type, s.zone, s.region, s.gpu_model, s.capacity_type,
       s.node_labels, s.node_gpus, s.node_cpu_cores, s.node_memory_bytes,
       n.created_at, n.deleted_at
FROM gpuledger.node_lives n
JOIN gpuledger.node_states s ON s.life_id = n.id
WHERE NOT EXISTS (SELECT FROM gpuledger.node_states later WHERE later.life_id = n.id AND later.version > s.version);

CREATE VIEW gpuledger.coverage_gaps AS
SELECT cluster, resource, started_at, ended_at, reason, dropped_rows FROM gpuledger.gap_rows;
"""

# The two ends of a span come from different clocks, so a short one can come out negative.
SPAN = """
CREATE FUNCTION gpuledger.span(since timestamptz, until timestamptz) RETURNS double precision
LANGUAGE sql IMMUTABLE PARALLEL SAFE
AS 'SELECT CASE WHEN until < since THEN 0 ELSE date_part(''epoch'', until - since) END'
"""


def upgrade():
    for statements in (TABLES, SPAN, VIEWS):
        op.execute(statements)
