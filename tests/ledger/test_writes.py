"""Writes in any order, from any replica, on a real Postgres."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import select, text

from gpuledger.ledger import coverage
from gpuledger.ledger.coverage import Checkpoint, Gap, Listing
from gpuledger.ledger.database import Database, DatabaseError
from gpuledger.ledger.machines import completed, write_nodes
from gpuledger.ledger.placements import take_turn, write_placements
from gpuledger.ledger.retention import BATCH_ROWS, delete_some_before
from gpuledger.ledger.rows import NodeSighting, Placement, Source, combined, content_hash
from gpuledger.ledger.schema import migrate
from gpuledger.ledger.tables import task_rows
from gpuledger.model.nodes.node import Machine
from tests.support.ledger import query

T = 1_800_000_000


@pytest.fixture(scope="module")
def database(module_database_url):
    database = Database(module_database_url)
    migrate(database)
    yield database
    database.close()


@pytest.fixture
def source():
    return Source(str(uuid.uuid4()))


def life_of(uid):
    queued = Placement(uid, 1, "queued", was_held=True, created_at=T, labels={"a": "1"})
    pending = queued._replace(version=2, state="pending", was_held=False, released_at=T + 5, labels={"a": "2"})
    starting = pending._replace(version=3, state="starting", node_name="n", bound_version=3, scheduled_at=T + 6)
    running = starting._replace(version=4, state="running", bound_version=4, started_at=T + 9)
    deleted = running._replace(version=5, state="deleted", bound_version=5, final_version=5)
    # At its last version, a deleted pod can look as if it had failed by itself.
    ended = deleted._replace(version=6, state="failed", final_version=6, finished_at=T + 20, closed_at=T + 20)
    queued = queued._replace(quotas=("a", "c"), wait_reason="full", wait_message="Waiting.", wait_version=1)
    pending = pending._replace(quotas=("B", "a"), wait_reason="Unschedulable", wait_message="No node.", wait_version=2)
    ended = ended._replace(quotas=("B",))
    return [queued, pending, starting, running, deleted, ended]


def stored(connection, uid):
    columns = [task_rows.c[name] for name in Placement._fields if name != "actions"]
    return connection.execute(select(*columns).where(task_rows.c.id == uid)).one()[1:]


@settings(max_examples=40)
@given(st.lists(st.integers(0, 5), min_size=1, max_size=8))
def test_any_order_of_sightings_gives_the_same_row_in_postgres_as_in_memory(database, order):
    source = Source("orders")
    with database.transaction() as connection:
        shuffled, in_order, in_memory = (str(uuid.uuid4()) for _ in range(3))
        for uid, indexes in ((shuffled, order), (in_order, sorted(order))):
            for index in indexes:
                write_placements(connection, source, [life_of(uid)[index]])
        write_placements(connection, source, [reduce(combined, (life_of(in_memory)[index] for index in order))])
        assert stored(connection, shuffled) == stored(connection, in_order) == stored(connection, in_memory)
        assert stored(connection, shuffled)[1] == life_of("")[4 if 4 in order else max(order)].state


def test_a_claim_changes_a_row_while_its_pod_stays_the_same(database, source):
    def sightings(uid):
        follower = Placement(uid, 3, "running", gpus=0, cpu_cores=1, memory_bytes=0, requested_at=T)
        carrier = follower._replace(gpus=4, gpu_cards=4, requested_at=T + 60)
        ended_unseen = carrier._replace(version=4, state="succeeded", gpus=None, gpu_cards=None, closed_at=T + 90)
        return [follower._replace(requests=[(3, T, 1, 0, 0, 0)]), carrier, ended_unseen]

    with database.transaction() as connection:
        in_turn, in_memory = str(uuid.uuid4()), str(uuid.uuid4())
        for row in (*sightings(in_turn), reduce(combined, sightings(in_memory))):
            write_placements(connection, source, [row])
        assert stored(connection, in_turn) == stored(connection, in_memory)
        row = connection.execute(select(task_rows).where(task_rows.c.id == in_turn)).one()
    assert (row.gpus, row.gpu_cards, row.requests) == (4, 4, [[3, T, 1, 0, 0, 0], [3, T + 60, 1, 0]])


@settings(max_examples=40)
@given(st.permutations(range(7)))
def test_pods_find_their_nodes_whichever_is_written_first(database, order):
    source = Source(str(uuid.uuid4()))
    old, new = f"{source.cluster}-old", f"{source.cluster}-new"

    def pod(name, version):
        return Placement(
            f"{source.cluster}-{name}", version, "starting", node_name="n", bound_version=version, created_at=T
        )

    # All within one second, so that only versions tell them apart.
    events = [
        NodeSighting(old, 1, "n", T, T, Machine(instance_type="old", capacity_type="reserved")),
        pod("a", 2),
        NodeSighting(old, 3, "n", T, T, Machine(instance_type="old", capacity_type="on-demand", zone="late")),
        pod("b", 4),
        NodeSighting(
            old, 5, "n", T, T + 0.5, Machine(instance_type="old", capacity_type="on-demand", zone="late"), True
        ),
        NodeSighting(new, 6, "n", T, T, Machine(instance_type="new")),
        pod("c", 7),
    ]
    with database.transaction() as connection:
        for event in (events[index] for index in order):
            (write_nodes if isinstance(event, NodeSighting) else write_placements)(connection, source, [event])
        facts = "SELECT instance_type, capacity_type, zone FROM gpuledger.placements WHERE cluster = :c ORDER BY id"
        assert connection.execute(text(facts), {"c": source.cluster}).all() == [
            ("old", "reserved", "late"),
            ("old", "on-demand", "late"),
            ("new", None, None),
        ]


def test_a_node_that_stops_sharing_its_cards_is_not_filled_in_as_if_it_still_did():
    history = [Machine(shares_cards=shares) for shares in (None, True, False)]
    assert [each.shares_cards for each in completed(history)] == [True, True, False]


def test_a_node_born_after_a_pod_ran_or_in_another_cluster_is_not_its_node(database, module_database_url, source):
    with database.transaction() as connection:
        write_nodes(connection, Source("other"), [NodeSighting("other", 1, "n", T - 9, T, Machine(zone="a"))])
        write_placements(connection, source, [life_of("ran-before")[-1]])
        write_nodes(connection, source, [NodeSighting("reborn", 9, "n", T + 99, T + 99, Machine(zone="b"))])
    assert query(module_database_url, "SELECT zone FROM gpuledger.placements WHERE id = 'ran-before'") == [
        {"zone": None}
    ]


def test_a_census_closes_only_its_own_clusters_vanished_rows_and_a_sighting_reopens_them(database, source):
    def states(connection):
        return dict(
            connection.execute(text("SELECT id, state FROM gpuledger.placements WHERE id LIKE 'census-%'")).all()
        )

    with database.transaction() as connection:
        rows = [
            Placement(f"census-{name}", version, "running") for name, version in (("gone", 1), ("here", 1), ("new", 9))
        ]
        write_placements(connection, source, rows)
        write_placements(connection, Source("other"), [Placement("census-other", 1, "running")])
        coverage.close_vanished(connection, source, "pods", Listing(5, ["census-here"], T))
        assert [name for name, state in states(connection).items() if state == "lost"] == ["census-gone"]
        write_placements(connection, source, rows[:1])
        assert set(states(connection).values()) == {"running"}


def test_a_fast_node_clock_does_not_lengthen_a_lost_row(database, source):
    with database.transaction() as connection:
        write_placements(connection, source, [Placement("fast", 1, "running", scheduled_at=T, started_at=T + 3600)])
        coverage.close_vanished(connection, source, "pods", Listing(5, [], T + 60))
        held = text("SELECT extract(epoch FROM closed_at - scheduled_at) FROM gpuledger.task_rows WHERE id = 'fast'")
        assert connection.scalar(held) == 60


def test_a_gap_is_withdrawn_by_a_replica_that_was_recording_throughout(database, source):
    with database.transaction() as connection:
        for gap in (
            Gap("history-expired", T + 1, T + 5),
            Gap("history-expired", T - 9, T),
            Gap("buffer-full", T + 2, T + 3),
        ):
            coverage.write_gap(connection, source, "pods", gap)
        coverage.write_checkpoint(connection, source, "pods", Checkpoint(7, T + 6, unbroken_since=T))
        coverage.write_checkpoint(connection, source, "pods", Checkpoint(3, T + 4))
        left = "SELECT extract(epoch FROM started_at) FROM gpuledger.coverage_gaps WHERE cluster = :cluster ORDER BY 1"
        assert connection.scalars(text(left), source._asdict()).all() == [T - 9, T + 2]
        assert coverage.read_checkpoint(connection, source, "pods") == Checkpoint(7, T + 6)


def test_text_that_only_looks_like_an_escape_is_kept(database, module_database_url, source):
    row = Placement(
        "escapes", 1, "queued", username="a\\u0000\\\x00", annotations={"k": "\x00"}, gpus=2**70, created_at=1e18
    )
    with database.transaction() as connection:
        write_placements(connection, source, [row])
    found = query(
        module_database_url, "SELECT username, annotations, gpus FROM gpuledger.placements WHERE id = 'escapes'"
    )
    assert found == [{"username": "a\\u0000\\\ufffd", "annotations": {"k": "\ufffd"}, "gpus": None}]


def test_retention_deletes_in_batches_and_only_its_own_cluster(database, source):
    rows = [Placement(f"old-{index}", 1, "succeeded", closed_at=T) for index in range(BATCH_ROWS + 2)]
    with database.transaction() as connection:
        write_placements(connection, source, [*rows[1:], Placement("recent", 1, "succeeded", closed_at=T + 9)])
        write_placements(connection, Source("other"), rows[:1])
        assert [delete_some_before(connection, source, T + 1) for _ in range(3)] == [BATCH_ROWS, 1, 0]


def merged_both_ways(database, *rows):
    """The row after these sightings, which must be the same whether Postgres or the backlog combines them."""
    one_by_one, at_once = str(uuid.uuid4()), str(uuid.uuid4())
    with database.transaction() as connection:
        for row in (*(row._replace(id=one_by_one) for row in rows), reduce(combined, rows)._replace(id=at_once)):
            write_placements(connection, Source("merges"), [row])
        assert stored(connection, one_by_one) == stored(connection, at_once)
        return Placement(at_once, *stored(connection, at_once))


def test_the_last_wait_outlives_the_pod_in_any_order(database):
    life = life_of("")
    for order in permutations((life[0], life[1], life[5])):
        row = merged_both_ways(database, *order)
        assert (row.wait_reason, row.wait_message, row.quotas) == ("Unschedulable", "No node.", ["B", "a", "c"])


def test_what_the_queue_says_is_written_though_the_pod_has_not_changed(database):
    queued = life_of("")[0]
    assert merged_both_ways(database, queued, queued._replace(quotas=("z",))).quotas == ["a", "c", "z"]
    row = merged_both_ways(database, queued, queued._replace(wait_reason="too-large", wait_message="Needs 9."))
    assert (row.wait_reason, row.wait_message) == ("too-large", "Needs 9.")


def test_a_quota_made_after_a_pod_ended_is_not_its_quota(database):
    ended = life_of("")[5]
    for version in (6, 7):
        assert merged_both_ways(database, ended, ended._replace(version=version, quotas=("new",))).quotas == ["B"]


def test_a_rejection_replaces_no_known_time_in_any_order(database):
    running = life_of("")[3]._replace(scheduled_is_guess=False)
    erased = {"scheduled_at": T + 8, "scheduled_is_guess": True, "started_at": None, "closed_at": T + 8}
    rejected = running._replace(version=7, state="failed", final_version=7, rejected_at=T + 500, **erased)
    removed = rejected._replace(version=8, final_version=8, rejected_at=T + 900)
    for order in permutations((running, rejected, removed)):
        row = merged_both_ways(database, *order)
        assert (row.scheduled_at.timestamp(), row.closed_at.timestamp()) == (T + 6, T + 500)


def test_requests_are_kept_in_any_order_and_only_once_they_change(database):
    def asking(version, cores, at):
        return Placement("", version, "running", cpu_cores=cores, memory_bytes=5, requested_at=at)

    assert merged_both_ways(database, asking(1, 1.5, T), asking(2, 1.5, T + 1)).requests is None
    for order in permutations((asking(1, 1.5, T), asking(2, 4.0, T + 5), asking(3, 2.0, T + 5))):
        assert merged_both_ways(database, *order).requests == [[1, T, 1.5, 5], [2, T + 5, 4, 5], [3, T + 5, 2, 5]]


def test_a_later_sighting_of_an_ended_pod_moves_neither_end_of_its_cost(database):
    ended = life_of("")[5]
    later = ended._replace(version=9, scheduled_at=T + 7, closed_at=T + 8, rejected_at=T + 9, finished_at=None)
    row = merged_both_ways(database, ended, later)
    assert (row.scheduled_at.timestamp(), row.closed_at.timestamp()) == (T + 6, T + 20)


def test_a_sighting_that_tells_nothing_new_rewrites_nothing(database, source):
    where = text("SELECT ctid FROM gpuledger.task_rows WHERE id = 'twice'")
    with database.transaction() as connection:
        for row in life_of("twice"):
            write_placements(connection, source, [row])
            before = connection.scalar(where)
            write_placements(connection, source, [row._replace(ungated_at=T + 99)])
            assert connection.scalar(where) == before


def test_the_hash_notices_every_field_but_those_of_the_sighting():
    row = Placement._make(1 for _ in Placement._fields)
    unnoticed = {name for name in row._fields if content_hash(row._replace(**{name: 2})) == content_hash(row)}
    assert unnoticed == {
        "version",
        "bound_version",
        "final_version",
        "wait_version",
        "closed_at",
        "ungated_at",
        "requested_at",
    }
    assert content_hash(row._replace(closed_at=None)) != content_hash(row)
    assert content_hash(row._replace(labels={"a": "1"})) != content_hash(row._replace(labels={"a": "2"}))


def test_replicas_that_write_the_same_rows_at_once_do_not_deadlock(database, module_database_url, source):
    def write(step):
        for version in range(1, 6):
            with database.transaction() as connection:
                take_turn(connection, source)
                write_placements(
                    connection, source, [Placement(f"both-{i}", version, "queued") for i in range(300)[::step]]
                )

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, (1, -1)))
    assert len(query(module_database_url, "SELECT FROM gpuledger.placements WHERE cluster = %s", source.cluster)) == 300


@pytest.mark.parametrize("deadline", [None, 3600])
def test_a_transaction_is_given_up_on_a_server_that_has_stopped_answering(database, postgres, monkeypatch, deadline):
    monkeypatch.setitem(database._login, "connect_timeout", 2)
    with pytest.raises(DatabaseError, match="no answer in time"), database.transaction(deadline=deadline) as connection:
        postgres.freeze()
        try:
            connection.execute(text("SELECT 1"))
        finally:
            postgres.thaw()
    with database.transaction() as connection:
        assert connection.scalar(text("SELECT 1")) == 1
