"""Years of synthetic ledger, made in SQL. Every week has the same volume, so more rows means a longer past."""

from sqlalchemy import text

ROWS_A_WEEK = 25_000
TASKS_A_RUN = 20
TASKS_A_NODE = 50
USERS = 50

_AGE = f"make_interval(secs => {7 * 86400 / ROWS_A_WEEK})"
_NODES = f"""
WITH made AS (
    SELECT n, md5('node' || n) AS id, (ARRAY['g5.12xlarge', 'g6.12xlarge', 'p4d.24xlarge'])[n % 3 + 1] AS type,
           :newest - (n + 1) * {TASKS_A_NODE} * {_AGE} AS created_at
    FROM generate_series(:first / {TASKS_A_NODE}, :last / {TASKS_A_NODE}) n
), lives AS (
    INSERT INTO gpuledger.node_lives
    SELECT id, 'kubernetes', 'bench', 'node-' || n, created_at, created_at + '1 hour', 1, 2 FROM made
)
INSERT INTO gpuledger.node_states (id, life_id, version, seen_at, digest, instance_id, instance_type, zone, region,
    gpu_model, capacity_type, node_labels, node_gpus, node_cpu_cores, node_memory_bytes, node_gpu_cards, cards_per_gpu)
SELECT -1 - n, id, 1, created_at, id, 'i-' || left(id, 17), type, 'us-east-1a', 'us-east-1', 'A10G',
       CASE n % 2 WHEN 0 THEN 'spot' ELSE 'on-demand' END,
       (SELECT jsonb_object_agg('example.com/label-' || k, md5(id || k)) FROM generate_series(1, 30) k),
       8, 96, 384 * 2 ^ 30, 8, 1
FROM made
"""
_TASKS = f"""
INSERT INTO gpuledger.task_rows (id, pod_uid, pod_name, platform, cluster, namespace, state, reason, exit_code, version,
    bound_version, was_held, engine, project, domain, username, workflow, run_id, step, task_id, attempt, map_index,
    gpus, cpu_cores, memory_bytes, node_name, node_state_id, labels, annotations,
    created_at, released_at, scheduled_at, started_at, finished_at, closed_at)
SELECT uid, uid, 'task-' || i, 'kubernetes', 'bench', 'jobs', 'succeeded', 'Completed', 0, 9, 3, true, 'metaflow',
       'project-' || run % 10, 'prod', 'user-' || run % {USERS}, 'Flow' || run % 30, run, 'train', i, 0,
       i % {TASKS_A_RUN}, 1, 4, 16e9, 'node-' || i / {TASKS_A_NODE}, -1 - i / {TASKS_A_NODE},
       jsonb_build_object('app.kubernetes.io/name', 'metaflow-task', 'app.kubernetes.io/part-of', 'metaflow',
                          'batch.kubernetes.io/job-name', 't-' || left(uid, 14),
                          'batch.kubernetes.io/controller-uid', uid),
       jsonb_build_object('metaflow/flow_name', 'Flow' || run % 30, 'metaflow/run_id', run::text,
                          'metaflow/attempt', '0', 'metaflow/project_name', 'project-' || run % 10,
                          'metaflow/step_name', 'train', 'metaflow/task_id', i::text, 'metaflow/user', 'user-a'),
       at, at + '20s', at + '21s', at + '40s', at + '200s', at + '200s'
FROM generate_series(:first, :last) i,
LATERAL (SELECT md5(i::text)::uuid::text AS uid, i / {TASKS_A_RUN} AS run, :newest - i * {_AGE} AS at) made
"""
_INDEXES = """
SELECT indexrelid::regclass::text, pg_get_indexdef(indexrelid) FROM pg_index
WHERE indrelid = 'gpuledger.task_rows'::regclass AND NOT indisprimary
"""


def fill(database, rows):
    """Extends the history backwards until it has this many rows, a multiple of TASKS_A_NODE."""
    with database.transaction() as connection:
        present = "SELECT count(*), coalesce(max(created_at), now() - interval '1 hour') FROM gpuledger.task_rows"
        first, newest = connection.execute(text(f"{present} WHERE cluster = 'bench'")).one()
        indexes = connection.execute(text(_INDEXES)).all()  # Building them afterwards is several times quicker.
        for name, _ in indexes:
            connection.exec_driver_sql(f"DROP INDEX {name}")
        for statement in (_NODES, _TASKS):
            connection.execute(text(statement), {"first": first, "last": rows - 1, "newest": newest})
        connection.exec_driver_sql("SET LOCAL maintenance_work_mem = '1GB'")
        for _, definition in indexes:
            connection.exec_driver_sql(definition)
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql("VACUUM ANALYZE")
