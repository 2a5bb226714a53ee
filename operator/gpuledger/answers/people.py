"""How a person is shown and found. Ids with one address, or with none and one name, are one person."""

import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, ScalarSelect, column, func, select, table

from gpuledger.answers.grouping import grouped
from gpuledger.ledger.imports.people import Person
from gpuledger.ledger.tables import metadata, person_rows


class Known(NamedTuple):
    """A row of the view `person_names`."""

    username: str
    name: str
    email: str | None
    shown_as: str
    """The name, with the address where someone else has that name too."""

    @property
    def handle(self) -> str:
        """Finds this person, and no namesake."""
        return self.email or self.username


_NAMES = table("person_names", *map(column, Known._fields), schema=metadata.schema)


def folded(text: str) -> str:
    """Text is compared here and not by Postgres, whose idea of letter case depends on its locale."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


class People:
    def __init__(self, rows: Iterable[Known] = ()) -> None:
        self.by_id = {row.username: row for row in rows}
        self.names = {username: row.shown_as for username, row in self.by_id.items()}
        """What to show for each id."""
        self._persons = grouped(self.by_id.values(), lambda row: row.email or row.name)

    def called(self, user: str) -> list[Known]:
        """Each id of those who have that exact id, or that name or address in any case."""
        ids, name = (user, user.strip()), folded(user)
        return [
            row
            for rows in self._persons.values()
            if any(row.username in ids or name in map(folded, filter(None, row[1:])) for row in rows)
            for row in rows
        ]

    def ids_of(self, user: str) -> set[str]:
        """It may also be an id that nobody imported."""
        return {user, user.strip(), *(row.username for row in self.called(user))}

    def ids_with(self, part: str) -> set[str]:
        found = (rows for rows in self._persons.values() if any(folded(part) in each for each in _spellings(rows)))
        return {row.username for rows in found for row in rows}

    def spellings(self) -> dict[Known, set[str]]:
        """Each person once, with all that a search finds them by."""
        return {rows[0]: _spellings(rows) for rows in self._persons.values()}


def people(connection: Connection) -> People:
    return People(map(Known._make, connection.execute(select(_NAMES).order_by(_NAMES.c.username))))


def imported(connection: Connection) -> list[Person]:
    return list(map(Person._make, connection.execute(select(person_rows).order_by("name", "username"))))


def shown_name(username: ColumnElement[str]) -> ScalarSelect[str]:
    """NULL for an id that nobody imported."""
    return select(_NAMES.c.shown_as).where(_NAMES.c.username == username).scalar_subquery()


def by_shown_name(username: ColumnElement[str]) -> ColumnElement[str]:
    """What to sort by."""
    return func.lower(func.coalesce(shown_name(username), username))


def _spellings(rows: list[Known]) -> set[str]:
    return {folded(each) for row in rows for each in row if each}
