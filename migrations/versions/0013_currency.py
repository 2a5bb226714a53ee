"""The currency that the prices are in."""

from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade():
    op.execute("""
ALTER TABLE gpuledger.split_setting ADD COLUMN currency text NOT NULL DEFAULT 'USD' CHECK (currency ~ '^[A-Z]{3}$');
CREATE OR REPLACE VIEW gpuledger.cost_settings AS SELECT split, currency FROM gpuledger.split_setting""")
