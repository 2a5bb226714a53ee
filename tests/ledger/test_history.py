"""The rules for the queue's history and for the ledger's clock, apart from an operator."""

import time
import uuid
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import text

from gpuledger.ledger.clock import agreed
from gpuledger.ledger.coverage import Checkpoint, read_checkpoint, write_checkpoint
from gpuledger.ledger.database import Database
from gpuledger.ledger.history import QueueSettings, State, changes, write_quotas, write_settings
from gpuledger.ledger.retention import delete_some_before
from gpuledger.ledger.rows import Source
from gpuledger.ledger.schema import migrate

T = 1_700_000_000


@pytest.fixture(scope="module")
def database(module_database_url):
    with closing(Database(module_database_url)) as database:
        migrate(database)
        yield database


def state(uid, version, spec, seen_at=None, written_at=None):
    return State(uid, version, seen_at or T + version, {"name": uid, "spec": spec}, written_at)


def periods(connection, source, view, column):
    times = ", ".join(f"extract(epoch FROM {name}) - {T}" for name in ("valid_from", "valid_until"))
    statement = f"SELECT {column}, {times} FROM gpuledger.{view} WHERE cluster = :cluster ORDER BY 2"
    return connection.execute(text(statement), source._asdict()).all()


@settings(max_examples=30)
@given(st.lists(st.integers(0, 5), max_size=6))
def test_whatever_another_replica_wrote_first_a_replay_gives_the_same_history(database, early):
    source = Source(str(uuid.uuid4()))
    specs = [{"limit": 1}, {"limit": 1}, {"limit": 2, "odd": "\x00"}, {"limit": 2, "odd": "\x00"}, {"limit": 1}, None]
    with database.transaction() as connection:
        for version in (*early, *range(6)):
            write_quotas(connection, source, [state(source.cluster, version, specs[version])])
        assert periods(connection, source, "quota_history", "spec -> 'limit'") == [(1, 0, 2), (2, 2, 4), (1, 4, 5)]


def test_a_change_seen_late_is_dated_by_the_api_server_unless_it_only_removed_fields():
    first = state("q", 1, {"limit": 1, "perUserLimit": 1})
    raised = state("q", 2, {"limit": 2, "perUserLimit": 1}, seen_at=T + 99, written_at=T + 5)
    trimmed = state("q", 3, {"limit": 2}, seen_at=T + 99, written_at=T + 5)
    assert [each.valid_from - T for each in changes([trimmed, first, raised])] == [1, 5, 99]


def test_retention_keeps_what_was_in_force_at_the_cutoff(database):
    source = Source("pruned")
    with database.transaction() as connection:
        write_quotas(connection, source, [state("kept", version, {"limit": version}) for version in (1, 2, 9)])
        write_quotas(connection, source, [state("gone", 1, {"limit": 0}), state("gone", 3, None)])
        for number in (1, 2, 9):
            write_settings(connection, source, QueueSettings(number, record_only=False), T + number)
        while delete_some_before(connection, source, T + 5):
            pass
        left = [(2, 2, 9), (9, 9, None)]
        assert periods(connection, source, "quota_history", "spec -> 'limit'") == left
        assert periods(connection, source, "settings_history", "reserve_after_seconds") == left
        assert connection.scalar(text("SELECT count(*) FROM gpuledger.quota_states WHERE id = 'gone'")) == 0


def test_a_checkpoints_time_follows_a_replica_whose_quiet_watch_is_at_a_lower_version(database):
    source = Source("quiet")
    with database.transaction() as connection:
        for checkpoint in (Checkpoint(9, time.time() + 3600), Checkpoint(5, T), Checkpoint(5, T + 1)):
            write_checkpoint(connection, source, "nodes", checkpoint)
        assert read_checkpoint(connection, source, "nodes") == Checkpoint(9, T + 1)


@pytest.mark.parametrize("error", [-3600, 3600])
def test_any_one_clock_may_be_wrong(error):
    assert agreed(T + error, api=T, postgres=T) == T
    assert agreed(T, api=T + error, postgres=T) == T
    assert agreed(T, api=T, postgres=T + error) == T
    assert agreed(T + error, api=T, postgres=None) == T
    for rounding in (-0.5, 0.5):
        assert agreed(T + error, api=T + rounding, postgres=T) == T
