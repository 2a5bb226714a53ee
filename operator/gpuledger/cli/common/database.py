"""A connection to the ledger, for the length of one command."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from sqlalchemy import Connection

from gpuledger.answers.history.recording import lags
from gpuledger.answers.sql import reading
from gpuledger.cli.common.options import required_url
from gpuledger.cli.common.output import note
from gpuledger.ledger.database import Database


def ledger_at(url: str | None) -> closing[Database]:
    return closing(Database(required_url(url)))


@contextmanager
def reading_ledger(url: str | None, *, deadline: float | None = None) -> Iterator[Connection]:
    with ledger_at(url) as database, reading(database, deadline=deadline) as connection:
        yield connection


@contextmanager
def reading_record(url: str | None) -> Iterator[Connection]:
    """For an answer about tasks. It first says which clusters' records are behind."""
    with reading_ledger(url) as connection:
        for lag in lags(connection):
            note(str(lag))
        yield connection


@contextmanager
def writing_ledger(url: str | None) -> Iterator[Connection]:
    with ledger_at(url) as database, database.transaction() as connection:
        yield connection
