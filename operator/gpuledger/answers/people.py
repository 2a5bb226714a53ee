"""The people behind the ids that engines record."""

from typing import NamedTuple

from sqlalchemy import Connection

from gpuledger.answers.sql import records


class Person(NamedTuple):
    username: str
    name: str
    email: str | None


def people(connection: Connection) -> list[Person]:
    return records(connection, Person, "SELECT * FROM gpuledger.people ORDER BY name, username")


def names(connection: Connection) -> dict[str, str]:
    return {person.username: person.name for person in people(connection)}
