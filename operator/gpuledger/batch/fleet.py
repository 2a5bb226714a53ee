"""The machines of one poll: from a job's container instance to its EC2 instance, and when that ended."""

import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Collection, Sequence

from gpuledger.batch.aws import Aws, AwsError
from gpuledger.batch.instances import CONTAINER_INSTANCE, Host, is_up, read_host, stopped_at, type_name
from gpuledger.batch.jobs import Attempt
from gpuledger.batch.store import Store
from gpuledger.ledger.coverage import Checkpoint, read_checkpoint, write_checkpoint
from gpuledger.ledger.machines import completed, write_nodes
from gpuledger.ledger.rows import NodeSighting, Placement
from gpuledger.model.values import Json

log = logging.getLogger(__name__)

RECALL_SECONDS = 30 * 86400
"""How far back the ledger is searched for a container instance. Batch forgets its jobs well before that."""


class InstanceTypes:
    """Sizes never change, so each is asked for once, or once a poll until AWS answers."""

    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self._known: dict[str | None, Json] = {None: {}}

    def forget_failures(self) -> None:
        self._known = {name: kind for name, kind in self._known.items() if kind or name is None}

    def __getitem__(self, name: str | None) -> Json:
        if name not in self._known:
            try:
                self._known[name] = self._aws.instance_type(name or "")
            except AwsError as error:
                log.warning("%s The size of a %s is taken from ECS instead.", error, name)
                self._known[name] = {}
        return self._known[name]


class Fleet:
    def __init__(self, aws: Aws, store: Store, types: InstanceTypes, now: float) -> None:
        self._aws, self._store, self._types, self._now = aws, store, types, now
        self._environments = {
            each["ecsClusterArn"]: each for each in aws.compute_environments() if "ecsClusterArn" in each
        }
        self._hosts = {host.instance_id: host for host in store.hosts(aws.region)}
        self._up_before = set(self._hosts)
        self._instance_ids: dict[str, str | None] = {}
        """By container instance. None for one that nobody remembers."""
        self._index(self._hosts.values())
        self._in_use: set[str] = set()
        self._versions = itertools.count(int(now * 1e6))

    def place(self, attempts: Sequence[Attempt]) -> tuple[list[Placement], list[NodeSighting]]:
        """The attempts' rows, named for their machines, and those machines."""
        self._resolve({each.container_instance for each in attempts if each.container_instance})
        rows = [self._placed(each) for each in attempts]
        named = {row.node_name for row in rows if row.node_name}
        # A lost machine's id is in the attempt's reason, even after ECS has forgotten it.
        self._describe({instance_id: ({}, {}) for instance_id in named - self._hosts.keys()})
        self._in_use |= {row.node_name for row in rows if row.node_name and row.closed_at is None}
        return rows, [self._sighting(self._hosts[name], row) for name, row in _first_on_each_machine(rows).items()]

    def record_unused(self) -> None:
        """Adds the machines that have run no job. They are paid for too."""
        arns = set()
        for cluster in self._environments:
            try:
                arns.update(self._aws.registered_in(cluster))
            except AwsError as error:
                log.warning("%s Machines of %s are recorded only once they run a job.", error, cluster)
        self._resolve(arns)
        if new := set(filter(None, map(self._instance_ids.get, arns))) - self._up_before:
            with self._store.writing() as connection:
                write_nodes(connection, self._store.source, [self._sighting(self._hosts[each]) for each in new])

    def record_changes(self) -> None:
        """Ends the machines that are gone. Call it after the jobs, since no machine ends before its last attempt."""
        with self._store.writing() as connection:
            last_look = read_checkpoint(connection, self._store.source, self._resource)
        hosts = self._store.hosts(self._aws.region)
        instances = {each["InstanceId"]: each for each in self._aws.instances([host.instance_id for host in hosts])}
        gone = {host.instance_id for host in hosts if not is_up(instances.get(host.instance_id, {}))} - self._in_use
        last_used = self._store.last_used(gone)
        sightings = []
        for host in hosts:
            instance = instances.get(host.instance_id, {})
            if instance and not (host.machine.capacity_type and host.machine.instance_type):
                # EC2 shows a new instance only after a while.
                filled, _ = completed([host.machine, self._read(host.instance_id, {}, instance, {}).machine])
                sightings += [self._sighting(host._replace(machine=filled))] if filled != host.machine else []
            if host.instance_id in gone:
                last_seen = last_look.seen_at if last_look and host.instance_id in self._up_before else None
                ends = (stopped_at(instance) or last_seen, last_used.get(host.instance_id), host.created_at)
                ended_at = max(filter(None, ends), default=self._now)
                sightings.append(self._sighting(host)._replace(gone=True, seen_at=ended_at))
        with self._store.writing() as connection:
            if sightings:
                write_nodes(connection, self._store.source, sightings)
            write_checkpoint(connection, self._store.source, self._resource, Checkpoint(0, self._now))

    @property
    def _resource(self) -> str:
        return f"instances/{self._aws.region}"

    def _placed(self, attempt: Attempt) -> Placement:
        name = self._instance_ids.get(attempt.container_instance or "") or attempt.row.node_name
        # An instance id is never used again, so a row belongs to its machine's first state whenever that is seen.
        row = attempt.row._replace(node_name=name, bound_version=0 if name else None)
        return row._replace(version=2 * row.version + bool(name))  # Finding the machine is progress too.

    def _sighting(self, host: Host, first: Placement | None = None) -> NodeSighting:
        # EC2 gives the latest launch of an instance that was stopped and started.
        times = (host.created_at, first and (first.started_at or first.closed_at))
        born = min(filter(None, times), default=None)
        since = born or self._now  # An instance's facts hold for its whole life.
        return NodeSighting(host.instance_id, next(self._versions), host.instance_id, born, since, host.machine)

    def _index(self, hosts: Collection[Host]) -> None:
        for host in hosts:
            self._hosts[host.instance_id] = host
            if arn := (host.machine.node_labels or {}).get(CONTAINER_INSTANCE):
                self._instance_ids[arn] = host.instance_id

    def _resolve(self, arns: set[str]) -> None:
        if unknown := arns - self._instance_ids.keys():
            self._index(self._store.hosts(self._aws.region, ended_after=self._now - RECALL_SECONDS, arns=unknown))
        unknown = arns - self._instance_ids.keys()
        by_cluster = defaultdict(list)
        for arn in sorted(unknown):
            for cluster in self._clusters_of(arn):
                by_cluster[cluster].append(arn)
        found: dict[str, tuple[Json, Json]] = {}
        answers: dict[str, str | None] = dict.fromkeys(unknown)
        for cluster, wanted in by_cluster.items():
            for each in self._aws.container_instances(cluster, [arn for arn in wanted if not answers[arn]]):
                if instance_id := each.get("ec2InstanceId"):
                    found[instance_id] = (each, self._environments.get(cluster, {}))
                    answers[each["containerInstanceArn"]] = instance_id
        self._describe(found)
        self._instance_ids |= answers

    def _clusters_of(self, arn: str) -> list[str]:
        _, *name, _ = arn.split("/")
        if not name:  # The older form of ARN names no cluster.
            return list(self._environments)
        return [cluster for cluster in self._environments if cluster.endswith(f"/{name[0]}")] or name[:1]

    def _describe(self, found: dict[str, tuple[Json, Json]]) -> None:
        instances = {each["InstanceId"]: each for each in self._aws.instances(found)}
        for instance_id, (registration, environment) in found.items():
            self._hosts[instance_id] = self._read(
                instance_id, registration, instances.get(instance_id, {}), environment
            )

    def _read(self, instance_id: str, registration: Json, instance: Json, environment: Json) -> Host:
        kind = self._types[type_name(registration, instance)]
        return read_host(
            instance_id,
            self._aws.region,
            registration=registration,
            instance=instance,
            kind=kind,
            environment=environment,
        )


def _first_on_each_machine(rows: Sequence[Placement]) -> dict[str, Placement]:
    latest_first = sorted(rows, key=lambda row: row.started_at or row.closed_at or math.inf, reverse=True)
    return {row.node_name: row for row in latest_first if row.node_name}
