"""Reads and stores the names and addresses behind user ids."""

import re
from typing import NamedTuple

from sqlalchemy import Connection, text

from gpuledger.formats.sheets import Sheet, read_rows, require
from gpuledger.ledger.encoding import in_batches

COLUMNS = {
    "username": ("id", "user", "user id"),
    "name": ("full name", "display name", "person"),
    "email": ("email address", "mail"),
}
REQUIRED = tuple(COLUMNS)
_ADDRESS = re.compile(r"[\w!#$%&'*+/=?^`{|}~.-]+@[\w-]+(\.[\w-]+)*")
_STORE = """
INSERT INTO gpuledger.person_rows
SELECT * FROM jsonb_populate_recordset(CAST(NULL AS gpuledger.person_rows), CAST(:rows AS jsonb))
ON CONFLICT (username) DO UPDATE SET name = excluded.name, email = excluded.email"""


class Person(NamedTuple):
    username: str
    name: str
    email: str | None


def read_people(sheet: Sheet) -> list[Person]:
    def read(cells: dict[str, str]) -> Person:
        require(cells, "username", "name")
        if cells["email"] and not _ADDRESS.fullmatch(cells["email"]):
            raise ValueError(f"{cells['email']!r} is not one e-mail address")
        return Person(cells["username"], cells["name"], cells["email"].lower() or None)

    return read_rows(sheet, read, key=lambda person: person.username)


def store_people(connection: Connection, new: list[Person], *, replace: bool = False) -> None:
    """No two may share an id. A stored id is corrected, and `replace` drops those that `new` lacks."""
    if replace:
        connection.execute(text("DELETE FROM gpuledger.person_rows"))
    for batch in in_batches(person._asdict() for person in new):
        connection.execute(text(_STORE), batch)
