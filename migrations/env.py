"""Run by `gpuledger migrate`, which hands over a connection that already holds the migration lock."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table_schema="gpuledger")
context.run_migrations()
