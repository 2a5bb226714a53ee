"""A ledger written through the operator's own functions, with times in hours after MONDAY."""

import itertools
from datetime import UTC, datetime, timedelta

from sqlalchemy import text

from gpuledger.answers.sql import reading
from gpuledger.formats.periods import Period
from gpuledger.ledger.history import NodeRow, State, write_node_rows, write_quotas
from gpuledger.ledger.imports.price_keys import Key
from gpuledger.ledger.imports.price_store import store_prices
from gpuledger.ledger.placements import write_placements
from gpuledger.ledger.rows import NodeSighting, Placement, Source
from gpuledger.ledger.split import write_split
from gpuledger.model.nodes.node import Machine

MONDAY = datetime(2025, 3, 3, tzinfo=UTC)
GIB = 2**30
MAIN = Source("main")
G5 = Machine(None, "g5.2xlarge", "us-east-1a", "us-east-1", "A10G", "on-demand", {}, 1, 8.0, 32 * GIB, 1.0, 1.0)
WHOLE_G5 = {"gpus": 1, "cpu_cores": 8.0, "memory_bytes": 32 * GIB}


def hour(hours):
    return MONDAY + timedelta(hours=hours)


def hours(since, until):
    return Period(hour(since), hour(until))


def _seconds(hours):
    return None if hours is None else hour(hours).timestamp()


class History:
    def __init__(self, database):
        self.database = database
        self.versions = itertools.count(1)

    def node(self, name, since=0, until=None, source=MAIN, seen=None, **facts):
        machine = G5._replace(**{"instance_id": f"i-{name}", **facts})
        life = f"{source.cluster}/{name}/{since}"
        seen_at = _seconds(since if seen is None else seen)
        sightings = [NodeSighting(life, next(self.versions), name, _seconds(since), seen_at, machine)]
        if until is not None:
            sightings.append(sightings[0]._replace(version=next(self.versions), seen_at=_seconds(until), gone=True))
        self.see(*sightings, source=source)

    def see(self, *sightings, source=MAIN):
        with self.database.transaction() as connection:
            write_node_rows(connection, source, [NodeRow(each, each.machine.node_gpus or 0) for each in sightings])

    def quota(self, name, since, spec, source=MAIN, version=None):
        """With no `spec`, it is deleted."""
        version = version or next(self.versions)
        state = State(f"{source.cluster}/{name}", version, _seconds(since), {"name": name, "spec": spec})
        with self.database.transaction() as connection:
            write_quotas(connection, source, [state])

    def task(self, id, node=None, since=0, until=None, source=MAIN, **fields):
        """Bound and started at `since`, unless it has no node."""
        version, start, end = next(self.versions), _seconds(since), _seconds(until)
        state = ("running" if until is None else "succeeded") if node else ("queued" if until is None else "deleted")
        row = {"state": state, "gpus": 1, "cpu_cores": 0.0, "memory_bytes": 0, "was_held": not node}
        row |= {"created_at": start, "finished_at": end, "closed_at": end}
        if source.platform == "kubernetes":
            row |= {"pod_uid": id, "pod_name": f"pod-{id}", "namespace": "team-a"}
        if node:
            row |= {"node_name": node, "bound_version": version, "scheduled_at": start, "started_at": start}
            row |= {"exit_code": None if until is None else 0}
        row |= {"requested_at": start}
        row |= {name: _seconds(value) if name.endswith("_at") else value for name, value in fields.items()}
        with self.database.transaction() as connection:
            write_placements(connection, source, [Placement(id=id, version=version, **row)])

    def price(self, price, instance_type="g5.2xlarge", region=None, capacity_type=None, since=None, **exact):
        key = Key(instance_type, region or None, capacity_type or None, **exact)
        with self.database.transaction() as connection:
            store_prices(connection, [key.at(price, None if since is None else hour(since))])

    def split(self, split):
        with self.database.transaction() as connection:
            write_split(connection, split)

    def person(self, username, name, email=None):
        self.sql("INSERT INTO gpuledger.person_rows VALUES (:a, :b, :c)", a=username, b=name, c=email)

    def sql(self, statement, **values):
        with self.database.transaction() as connection:
            result = connection.execute(text(statement), values)
            return result.all() if result.returns_rows else None

    def ask(self, answer, *arguments, **options):
        with reading(self.database) as connection:
            return answer(connection, *arguments, **options)

    def costs(self):
        return dict(self.sql("SELECT id, cost FROM gpuledger.costs"))
