"""A run that someone cancelled has the outcome `cancelled`."""

from alembic import context, op

revision = "0012"
down_revision = "0011"

# A run that went on afterwards, as a retried workflow does, has the outcome of its tasks.
CANCELLED = """CASE WHEN NOT bool_or(state IN ('queued', 'pending', 'starting', 'running'))
     AND max(greatest(cancelled_at, closed_at)) FILTER (WHERE cancelled_at IS NOT NULL) >= max(created_at)
     THEN 'cancelled' ELSE {} END AS outcome"""


def upgrade():
    earlier = context.script.get_revision("0008").module
    outcome = earlier._state("FILTER (WHERE is_last)")
    runs = earlier.RUNS.replace(f"{outcome} AS outcome", CANCELLED.format(outcome))
    op.execute("ALTER TABLE gpuledger.task_rows ADD COLUMN cancelled_at timestamptz")
    op.execute(runs.replace("t.finished_at, t.closed_at,", "t.finished_at, t.closed_at, t.cancelled_at,"))
