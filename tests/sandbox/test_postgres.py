from contextlib import closing

import psycopg2
import pytest


def query(url, statement, **options):
    with closing(psycopg2.connect(url, **options)) as connection, connection, connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchall()


@pytest.mark.parametrize("fault", ["stop", "kill"])
def test_data_and_address_survive_a_restart(postgres, database_url, fault):
    query(database_url, "CREATE TABLE kept AS SELECT 7 AS n; SELECT 1")
    getattr(postgres, fault)()
    with pytest.raises(psycopg2.OperationalError, match="refused"):
        query(database_url, "SELECT 1")
    postgres.start()
    assert query(database_url, "SELECT n FROM kept") == [(7,)]


def test_a_frozen_server_answers_nobody_until_thawed(postgres, database_url):
    postgres.freeze()
    with pytest.raises(psycopg2.OperationalError, match="timeout"):
        query(database_url, "SELECT 1", connect_timeout=2)
    postgres.thaw()
    assert query(database_url, "SELECT 1") == [(1,)]


def test_a_wrong_password_is_refused(postgres):
    with pytest.raises(psycopg2.OperationalError, match="password authentication failed"):
        query(postgres.url(), "SELECT 1", password="wrong")
