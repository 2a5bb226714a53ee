"""Whether a node lets several pods use one card at once."""

from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade():
    op.execute("ALTER TABLE gpuledger.node_states ADD COLUMN shares_cards boolean")
