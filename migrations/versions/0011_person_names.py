"""One way to show a person, which tells namesakes apart."""

from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade():
    # A view of its own, since the previous release reads every column of `people`.
    op.execute("""
CREATE INDEX person_rows_name ON gpuledger.person_rows (name, email);
CREATE VIEW gpuledger.person_names AS
SELECT username, name, email,
       CASE WHEN email IS NOT NULL AND EXISTS (
                SELECT FROM gpuledger.person_rows other
                WHERE other.name = person.name AND other.email IS DISTINCT FROM person.email)
            THEN name || ' (' || email || ')' ELSE name END AS shown_as
FROM gpuledger.person_rows person""")
