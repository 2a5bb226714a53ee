"""A quota's late state spoils all later summaries, and an upgraded ledger gets the statistics that reports need."""

from alembic import context, op

revision = "0016"
down_revision = "0015"


def upgrade():
    # A state names the team of each task that began under it, also on the days after the next state.
    # A deletion keeps its end, or retention would spoil every day.
    earlier = context.script.get_revision("0015").module
    _, times = earlier.WATCHED["quota_states"]
    endless = times.replace(earlier._NEXT_STATE.format("quota_states"), "CAST(NULL AS timestamptz)")
    op.execute(f"""
        CREATE OR REPLACE FUNCTION gpuledger.note_quota_states_insert() {earlier._TRIGGER} AS $$
        BEGIN {earlier._NOTE.format(times=endless.format(rows="later"))} RETURN NULL; END $$""")
    # Autovacuum would fill `task_rows_life` only once a tenth of the rows had changed. This reads a sample.
    if not context.config.attributes["new_ledger"]:
        op.execute("ANALYZE gpuledger.task_rows (created_at, closed_at), gpuledger.node_states")
