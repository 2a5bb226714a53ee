"""What this replica knows of the cluster. Events come in here, and keep the queue's state current."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from gpuledger.controller.problems import report, reported
from gpuledger.controller.watch.devices import Devices
from gpuledger.controller.watch.named import Named
from gpuledger.controller.watch.pods import Pods
from gpuledger.controller.watch.position import Watch
from gpuledger.errors import UserError
from gpuledger.kube.api import NAMESPACES, NODES, PODS, QUOTAS, Api
from gpuledger.model.namespaces import read_namespace
from gpuledger.model.nodes.node import Node, read_node
from gpuledger.model.pods.footprint import read_occupant
from gpuledger.model.pods.pod import Pod, PodReader
from gpuledger.model.quotas.quota import read_quota
from gpuledger.model.values import Json
from gpuledger.queue import Queue

TICK_SECONDS = 0.5
RECOUNTS_A_TURN = 50
"""The lease shares the loop, so a changed quota moves this many pods at a time."""


class QuotaObject(NamedTuple):
    uid: str
    generation: int
    status: Json


class View:
    def __init__(self, api: Api, queue: Queue, reader: PodReader, tolerations: Sequence[Json] = ()) -> None:
        self._api = api
        self.reader = reader
        """Its resources grow as device classes name more."""
        self.now = api.clock.now
        self.queue = queue
        self.pods = Pods(queue)
        self.namespaces = Named(Watch(api, NAMESPACES), self._set_namespace)
        self.devices = Devices(api, reader, tolerations, self._put_pods, self._review_nodes)
        self.nodes = Named(Watch(api, NODES, after=lambda: self.devices.watches), self._set_node)
        self.quotas = Named(Watch(api, QUOTAS), self._set_quota)
        # After the others, so that each pod is counted once, by the right rules.
        self.pod_watch = Watch(api, PODS, after=lambda: self.watches[1:])
        self.pod_watch.on_listed.append(self._drop_vanished_pods)
        self._nodes_as_read: dict[str, Node] = {}
        """Without the GPUs that their ResourceSlices give them."""

        self.quota_objects: dict[str, QuotaObject] = {}
        """Also of a quota whose spec cannot be read."""
        self.rule_changes = 0
        """How often a quota or a namespace has changed in a way that the queue heeds."""
        self.on_pod: list[Callable[[Pod, bool], None]] = []
        """Given each pod that concerns us, and whether it is gone, after the queue has taken it in."""
        self.on_devices: list[Callable[[Node], None]] = []
        """Given each node whose GPUs have changed with no event of its own."""
        self.changed = asyncio.Event()
        self._recount_due = asyncio.Event()
        self._fetches: dict[str, asyncio.Task[None]] = {}

    @property
    def watches(self) -> tuple[Watch, ...]:
        return self.pod_watch, self.namespaces.watch, self.nodes.watch, self.quotas.watch, *self.devices.watches

    @property
    def listed(self) -> bool:
        """A half-filled view would look like free quota."""
        return all(watch.version is not None for watch in self.watches)

    @property
    def current(self) -> bool:
        return all(watch.fresh for watch in self.watches) and not self.queue.to_recount

    async def see_pod(self, body: Json, *, gone: bool) -> None:
        pod = await self.read_pod(body, gone=gone)
        uid, book = body["metadata"]["uid"], self.devices.book
        sharers: Sequence[Pod] = ()
        if pod and pod.claims and self.devices.are_served:
            pod, *sharers = book.put(pod)
            if gone:
                book.remove(uid)
        was_counted = uid in self.queue.entries
        if was_counted and not pod:
            sharers = book.remove(uid)
        if pod and not gone:
            self.pods.put(pod)
        else:
            self.pods.remove(uid)
        if not (pod and pod.gpus):
            with suppress(Exception):  # An odd pod, which `read_pod` has reported.
                self.queue.set_occupant(uid, None if gone else read_occupant(body))
        if was_counted or uid in self.queue.entries:
            self.changed.set()
        if pod:
            for listener in self.on_pod:
                listener(pod, gone)
        if sharers:
            self._put_pods(sharers)

    async def recall_pod(self, body: Json, *, gone: bool) -> Pod | None:
        """For an event that is older than what the view knows."""
        pod = await self.read_pod(body, gone=gone)
        return self.devices.book.recall(pod) if pod and pod.claims else pod

    async def read_pod(self, body: Json, *, gone: bool) -> Pod | None:
        """Returns once the pod's namespace is known, whose labels may pin its project."""
        try:
            pod = self.reader.read(body, gone=gone)
        except Exception as error:  # One odd pod must not stop the others. Its text may be secret, so none is logged.
            name = "{namespace}/{name}".format_map(body["metadata"])
            report("read", f"Cannot read pod {name} ({type(error).__name__}), so it is neither counted nor recorded.")
            return None
        # Later pods join a fetch that is under way, so that none overtakes an earlier one.
        if pod and (pod.namespace in self._fetches or pod.namespace not in self.namespaces):
            if pod.namespace not in self._fetches:
                self._fetches[pod.namespace] = asyncio.create_task(self._fetch_namespace(pod.namespace))
            await asyncio.shield(self._fetches[pod.namespace])
        return pod

    def node_under(self, uid: str) -> Node | None:
        """Of a live pod. One with GPUs counts on a node before it is bound, so there only the pod itself tells."""
        if (pod := self.pods.by_uid.get(uid)) and pod.gpus:
            return None if pod.ended else self.queue.nodes.get(pod.node_name or "")
        return self.queue.nodes.get(load.node) if (load := self.queue.on_nodes.get(uid)) else None

    def read_node(self, body: Json) -> Node | None:
        node = self._read_node_alone(body)
        return node and self.devices.inventory.completed(node)

    def _read_node_alone(self, body: Json) -> Node | None:
        try:
            return read_node(body, self.reader.resources)
        except Exception as error:
            report("read", f"Cannot read node {body['metadata']['name']}: {error!r}")
            return None

    async def keep_time(self) -> None:
        """Bookings lapse and deadlines pass with no event to say so."""
        while True:
            self._recount_due.clear()
            while self.queue.to_recount:
                self.queue.recount(RECOUNTS_A_TURN)
                await asyncio.sleep(0)
            self.queue.advance(self.now())
            self.changed.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(TICK_SECONDS):
                    await self._recount_due.wait()

    async def _fetch_namespace(self, name: str) -> None:
        try:
            while name not in self.namespaces:
                with reported("watch"):
                    if (body := await self._api.find(f"{NAMESPACES}/{name}")) and name not in self.namespaces:
                        self.namespaces.put(body)
                    return
                await asyncio.sleep(TICK_SECONDS)
        finally:
            del self._fetches[name]

    def _drop_vanished_pods(self, _version: int, uids: set[str], _at: float) -> None:
        for uid in self.pods.by_uid.keys() - uids:
            self.pods.remove(uid)
        for uid in self.queue.on_nodes.keys() - uids:
            self.queue.set_occupant(uid, None)
        self._put_pods(self.devices.book.keep_only(uids))
        self.changed.set()

    def _put_pods(self, pods: Sequence[Pod]) -> None:
        """Those whose claims have changed. All are counted before any is explained."""
        for pod in pods:
            self.pods.put(pod)
            self.changed.set()
        for pod in pods:
            for listener in self.on_pod:
                listener(pod, False)

    def _set_node(self, name: str, body: Json | None) -> None:
        self._nodes_as_read.pop(name, None)
        if node := self._read_node_alone(body) if body else None:
            self._nodes_as_read[name] = node
        self._count_node(name, node and self.devices.inventory.completed(node))

    def _review_nodes(self, names: Iterable[str] | None, version: int) -> None:
        for as_read in filter(None, map(self._nodes_as_read.get, self._nodes_as_read if names is None else names)):
            node = self.devices.inventory.completed(as_read, version)
            if self._count_node(node.name, node):
                for listener in self.on_devices:
                    listener(node)

    def _count_node(self, name: str, node: Node | None) -> bool:
        """False for a mere heartbeat."""
        known = self.queue.nodes.get(name)
        if is_news := not (node and known) or known._replace(version=node.version) != node:
            self.queue.set_node(name, node)
            self.changed.set()
        return is_news

    def _set_quota(self, name: str, body: Json | None) -> None:
        if body:
            metadata = body["metadata"]
            self.quota_objects[name] = QuotaObject(metadata["uid"], metadata["generation"], body.get("status") or {})
            self.queue.seen.update(self.quota_objects[name].status.get("seen") or ())
        else:
            self.quota_objects.pop(name, None)
        try:
            quota = read_quota(body) if body else None
        except (KeyError, TypeError, ValueError, UserError) as error:
            report("read", f"GpuQuota {name} is left as it was: {error!r}. Apply the CRD of this release.")
            return
        if quota != self.queue.declared_quotas.get(name):
            self.queue.set_quota(name, quota)
            self._rules_changed()

    def _set_namespace(self, name: str, body: Json | None) -> None:
        self.queue.set_namespace(name, read_namespace(body) if body else None)
        if self.queue.to_recount:
            self._rules_changed()

    def _rules_changed(self) -> None:
        self.rule_changes += 1
        self._recount_due.set()
