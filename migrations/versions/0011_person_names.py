"""One way to show a person, which tells namesakes apart.

A person is also known by their address, and by what Flyte makes of that or of their id to fit a label.
"""

from alembic import op

revision = "0011"
down_revision = "0010"

# Each is indexed, since a name is looked up for every row of an answer.
ALIASES = ("gpuledger.as_flyte_label({}.username)", "gpuledger.as_flyte_label({}.email)", "{}.email")

LABEL = """
CREATE FUNCTION gpuledger.as_flyte_label(id text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
SELECT btrim(left(regexp_replace(lower(id COLLATE "C"), '[^-a-z0-9]+', '-', 'g'), 63), '-') COLLATE "default"
$$
"""


def _known_by(alias: str) -> str:
    """An alias that is someone's id, or that two people share, names nobody. Else its first row gives it."""
    own = alias.format("person")
    rival = "coalesce(other.email, other.name) <> coalesce(person.email, person.name)"
    earlier = ALIASES[: ALIASES.index(alias)]
    taken = [f"other.username = {own}", *(f"{each.format('other')} = {own}" for each in earlier)]
    taken += [f"{alias.format('other')} = {own} AND other.username < person.username"]
    taken += [f"{each.format('other')} = {own} AND {rival}" for each in ALIASES[len(earlier) :]]
    free = " AND ".join(f"NOT EXISTS (SELECT FROM gpuledger.person_rows other WHERE {each})" for each in taken)
    return f"SELECT {own}, name, email FROM gpuledger.person_rows person WHERE {own} <> '' AND {free}"


# A view of its own, since the previous release reads every column of `people`.
NAMES = f"""
CREATE VIEW gpuledger.person_names AS
SELECT username, name, email,
       CASE WHEN email IS NOT NULL AND EXISTS (
                SELECT FROM gpuledger.person_rows other
                WHERE other.name = person.name AND other.email IS DISTINCT FROM person.email)
            THEN name || ' (' || email || ')' ELSE name END AS shown_as
FROM (SELECT username, name, email FROM gpuledger.person_rows
      UNION ALL {" UNION ALL ".join(map(_known_by, ALIASES))}) person
"""


def upgrade():
    op.execute(LABEL)
    op.execute("CREATE INDEX person_rows_name ON gpuledger.person_rows (name, email)")
    for number, alias in enumerate(ALIASES):
        op.execute(
            f"CREATE INDEX person_rows_alias_{number} ON gpuledger.person_rows (({alias.format('person_rows')}))"
        )
    op.execute(NAMES)
