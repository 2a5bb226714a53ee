"""Reads and stores the names and addresses behind user ids."""

import re
from typing import NamedTuple

from sqlalchemy import Connection

from gpuledger.formats.sheets import Sheet, read_rows, require
from gpuledger.ledger.imports.storing import store
from gpuledger.ledger.tables import person_rows

COLUMNS = {
    "username": ("id", "user", "user id"),
    "name": ("full name", "display name", "person"),
    "email": ("email address", "mail"),
}
REQUIRED = tuple(COLUMNS)
_ADDRESS = re.compile(r"[\w!#$%&'*+/=?^`{|}~.-]+@[\w-]+(\.[\w-]+)*")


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
    store(connection, person_rows, (person._asdict() for person in new), replace=replace)
