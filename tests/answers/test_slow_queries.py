"""A query that takes long on a server that is well."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg2
import pytest

from gpuledger.cli.common.database import reading_ledger
from gpuledger.errors import UserError
from gpuledger.ledger.database import Database
from tests.support.ledger import query
from tests.support.waiting import eventually


def count_tasks(url, **options):
    with reading_ledger(url, **options) as connection:
        return connection.exec_driver_sql("SELECT count(*) FROM gpuledger.task_rows").scalar()


def locking_tasks(url):
    other = psycopg2.connect(url)
    other.cursor().execute("LOCK gpuledger.task_rows")
    return closing(other)


def test_it_is_waited_for(history, database_url, monkeypatch):
    probes, probe = [], Database._is_frozen
    monkeypatch.setattr("gpuledger.ledger.database.PROBE_EVERY_SECONDS", 0.05)
    monkeypatch.setattr(Database, "_is_frozen", lambda self: probes.append(self) or probe(self))
    with ThreadPoolExecutor() as pool, locking_tasks(database_url):
        counted = pool.submit(count_tasks, database_url)
        eventually(lambda: len(probes) > 3)
    assert counted.result() == 0


def test_past_a_deadline_the_server_stops_its_work_too(history, database_url):
    with locking_tasks(database_url):
        with pytest.raises(UserError, match="statement timeout"):
            count_tasks(database_url, deadline=0.2)
        assert query(database_url, "SELECT FROM pg_locks WHERE NOT granted") == []
