"""The view `gpuledger.actions`, and the query that reads it."""

import uuid
from contextlib import closing
from functools import reduce
from itertools import permutations

import pytest

from gpuledger.answers.live.evicted import eviction_of
from gpuledger.answers.sql import reading
from gpuledger.ledger.database import Database
from gpuledger.ledger.encoding import moment
from gpuledger.ledger.placements import write_placements
from gpuledger.ledger.retention import delete_some_before
from gpuledger.ledger.rows import Placement, Source, combined
from gpuledger.ledger.schema import migrate
from gpuledger.model.pods.actions import Action
from tests.support.ledger import query

T = 1_800_000_000
SOURCE = Source("c")
FIRST, SECOND = Action(T + 1.25, "bump", "ann", "first"), Action(T + 1.5, "bump", "ann", "second")
RELEASE, EVICTION = Action(T + 5, "release", "bob", None), Action(T + 9, "evict", "gpuledger", "Idle: At 0%.")


@pytest.fixture
def database(database_url):
    with closing(Database(database_url)) as database:
        migrate(database)
        yield database


def write(database, *rows):
    with database.transaction() as connection:
        for row in rows:
            write_placements(connection, SOURCE, [row])


def stored(url, uid):
    rows = query(url, "SELECT at, action, actor, reason FROM gpuledger.actions WHERE id = %s ORDER BY at", uid)
    return [Action(row["at"].timestamp(), row["action"], row["actor"], row["reason"]) for row in rows]


def life_of(uid, **fields):
    return [
        Placement(uid, 1, "queued", actions=(FIRST,), **fields),
        Placement(uid, 2, "queued", actions=(SECOND,), **fields),
        Placement(uid, 3, "pending", actions=(SECOND, RELEASE), **fields),
        Placement(uid, 4, "deleted", closed_at=T + 10, actions=(SECOND, RELEASE, EVICTION), **fields),
    ]


def test_sightings_in_any_order_and_twice_give_each_action_once(database, database_url):
    for order in permutations(range(4)):
        one_by_one, in_memory = str(uuid.uuid4()), str(uuid.uuid4())
        write(database, *(life_of(one_by_one)[index] for index in order * 2))
        write(database, reduce(combined, (life_of(in_memory)[index] for index in order * 2)))
        assert stored(database_url, one_by_one) == stored(database_url, in_memory) == [FIRST, SECOND, RELEASE, EVICTION]


def test_an_intent_that_is_written_again_is_one_eviction(database, database_url):
    deleted = Placement("a", 1, "deleted", actions=(EVICTION,))
    write(database, deleted, deleted._replace(version=2, actions=(EVICTION._replace(at=T + 20),)))
    assert stored(database_url, "a") == [EVICTION]


def test_odd_text_and_times_cost_no_row(database, database_url):
    odd = (Action(T, "bump", "a" * 9000, "'; --\0" + "x" * 9000), FIRST._replace(at=1e12))
    write(database, Placement("a", 1, "queued", actions=odd))
    assert stored(database_url, "a") == [Action(T, "bump", "a" * 512, "'; --\ufffd" + "x" * 506)]


def test_retention_deletes_actions_with_their_task(database, database_url):
    write(database, *life_of("ended"), *life_of("live")[:3])
    with database.transaction() as connection:
        delete_some_before(connection, SOURCE, T + 100)
    assert (stored(database_url, "ended"), stored(database_url, "live")) == ([], [FIRST, SECOND, RELEASE])


def test_an_eviction_is_read_with_its_task(database):
    write(database, *life_of("a", project="vision", pod_name="train"), *life_of("b", project="speech")[:3])
    with reading(database) as connection:
        found = eviction_of(connection, "a")
        assert (found.at, found.pod_uid, found.pod_name, found.project) == (moment(T + 9), "a", "train", "vision")
        assert (found.reason, found.message, eviction_of(connection, "b")) == ("Idle", "At 0%.", None)
