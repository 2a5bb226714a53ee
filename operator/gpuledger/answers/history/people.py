"""The people behind the ids that engines record."""

from sqlalchemy import Connection, text

from gpuledger.answers import people as directory
from gpuledger.answers.sql import records
from gpuledger.ledger.imports.people import Person


def people(connection: Connection) -> list[Person]:
    """As they were imported."""
    return records(connection, Person, text("SELECT * FROM gpuledger.people ORDER BY name, username"))


def names(connection: Connection) -> dict[str, str]:
    """What to show for each id."""
    return directory.people(connection).names
