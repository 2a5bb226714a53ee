"""Who holds GPUs and who waits. All of it follows from the objects put in, so a new process builds the same board."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gpuledger.model.charge import Charge
from gpuledger.model.namespaces import Namespace
from gpuledger.model.nodes import Node
from gpuledger.model.pods import Pod
from gpuledger.model.quotas import Quota
from gpuledger.queue.accounts import Account, Accounts, Matcher, in_scope
from gpuledger.queue.bookings import Bookings, Member
from gpuledger.queue.lanes import Lane, Lanes, Need

DEFAULT_RESERVE_AFTER = 300.0
_UNLABELLED = Namespace()


class Entry(NamedTuple):
    """How one pod is counted, kept so that exactly this can be taken back."""

    pod: Pod
    accounts: Accounts = ()
    holding: bool = False
    queued: bool = False
    lane: Lane | None = None


class Board:
    def __init__(self, *, reserve_after: float = DEFAULT_RESERVE_AFTER, enforce: bool = True) -> None:
        self.reserve_after = reserve_after
        self._enforce = enforce
        self.quotas: dict[str, Quota] = {}
        self.namespaces: dict[str, Namespace] = {}
        self.nodes: dict[str, Node] = {}
        self.cluster_gpus = 0
        self.matcher = Matcher(())

        self.entries: dict[str, Entry] = {}
        self.lanes = Lanes()
        self.bookings = Bookings()
        self.used: Counter[Account] = Counter()
        self.unschedulable: Counter[Account] = Counter()
        self.queued_pods: Counter[Account] = Counter()
        self.queued_gpus: Counter[Account] = Counter()

        self._now = 0.0
        self._on_node: dict[str, set[str]] = {}
        self._terminating: set[str] = set()
        self._unconfirmed: dict[str, Pod] = {}
        """Pods counted as released, as they were last seen with the gate still on."""
        self._set_aside: dict[str, float] = {}

    def project_of(self, pod: Pod) -> str:
        return pod.project(self.namespaces.get(pod.namespace, _UNLABELLED))

    def set_quota(self, name: str, quota: Quota | None) -> None:
        old = self.quotas.pop(name, None)
        if quota:
            self.quotas[name] = quota
        self.matcher = Matcher(self.quotas.values())
        if _shape(old) != _shape(quota):
            matches = [each.match for each in (old, quota) if each]
            self._recount_if(lambda pod: any(in_scope(match, pod, self.project_of(pod)) for match in matches))

    def set_namespace(self, name: str, namespace: Namespace | None) -> None:
        old = self.namespaces.pop(name, _UNLABELLED)
        if namespace:
            self.namespaces[name] = namespace
        if old != (namespace or _UNLABELLED):
            self._recount_if(lambda pod: pod.namespace == name)

    def set_node(self, name: str, node: Node | None) -> None:
        old = self.nodes.pop(name, None)
        if node:
            self.nodes[name] = node
        self.cluster_gpus += (node.usable_gpus if node else 0) - (old.usable_gpus if old else 0)
        self._recount(self._on_node.get(name, ()))

    def put(self, pod: Pod) -> None:
        if pod.uid in self._unconfirmed and pod.held and not pod.ended:
            # An event from before our release, which may have landed since.
            self._unconfirmed[pod.uid] = pod
            return
        self._unconfirmed.pop(pod.uid, None)
        self._count(pod)

    def remove(self, uid: str) -> None:
        self._unconfirmed.pop(uid, None)
        self._set_aside.pop(uid, None)
        self._uncount(uid)

    def book(self, uid: str, charge: Charge, now: float) -> None:
        """Counts a held pod as released, ahead of the write that releases it."""
        pod = self._unconfirmed[uid] = self.entries[uid].pod
        self._count(pod._replace(held=False, charge=charge, life=pod.life._replace(released_at=now // 1)))

    def is_unconfirmed(self, uid: str) -> bool:
        return uid in self._unconfirmed

    def unbook(self, uid: str, *, until: float | None = None) -> None:
        """Takes a booking back. With `until`, the pod leaves its lane for that long, so that it blocks nobody."""
        if pod := self._unconfirmed.pop(uid, None):
            if until:
                self._set_aside[uid] = until
            self._count(pod)

    def unbook_all(self) -> None:
        for uid in list(self._unconfirmed):
            self.unbook(uid)

    def advance(self, now: float) -> None:
        """Applies what changes with time alone: back-offs that are over, and deadlines passed on dead nodes."""
        self._now = now
        due = [uid for uid, until in self._set_aside.items() if until <= now]
        for uid in due:
            del self._set_aside[uid]
        abandoned = [uid for uid in self._terminating if self._abandoned(self.entries[uid].pod)]
        self._recount((*due, *abandoned))

    def _abandoned(self, pod: Pod) -> bool:
        if pod.deletion_deadline is None or not pod.node_name or self._now <= pod.deletion_deadline:
            return False
        return pod.node_name not in self.nodes or self.nodes[pod.node_name].unreachable

    def _recount_if(self, affected: Callable[[Pod], bool]) -> None:
        self._recount(uid for uid, entry in self.entries.items() if affected(entry.pod))

    def _recount(self, uids: Iterable[str]) -> None:
        for uid in list(uids):
            if entry := self.entries.get(uid):
                self._count(entry.pod)

    def _count(self, pod: Pod) -> None:
        self._uncount(pod.uid)
        if pod.held and not pod.ended and pod.deletion_deadline is None:
            entry = self._enter_waiting(pod)
        elif not pod.held and pod.gpus and (not pod.ended or (pod.charge and pod.charge.group)):
            entry = self._enter_released(pod)
        else:
            return
        self.entries[pod.uid] = entry
        self._tally(entry, +1)

    def _enter_waiting(self, pod: Pod) -> Entry:
        if pod.other_gates:
            return Entry(pod)
        accounts = self.matcher.accounts(pod, self.project_of(pod), pod.gpu_models)
        if pod.uid in self._set_aside:
            return Entry(pod, accounts, queued=True)
        enforce = self._enforce and not self.namespaces.get(pod.namespace, _UNLABELLED).exempt
        enforced = tuple(account for account in accounts if enforce and self.quotas[account.quota].enforced)
        group = pod.group if enforced else None
        need = Need(pod.gpus, pod.priority, accounts, enforced, group, group and (pod.namespace, group.name))
        lane = self.lanes.add(pod, need)
        return Entry(pod, lane.need.accounts, queued=True, lane=lane)

    def _enter_released(self, pod: Pod) -> Entry:
        project = self.project_of(pod)
        holding = not (pod.ended or pod.other_gates or self._abandoned(pod))
        accounts = self.matcher.accounts(pod, project, pod.gpu_models)
        if pod.charge and pod.charge.group:
            member = Member(holding, pod.life.released_at or 0, pod.charge.booking, accounts)
            self.bookings.add((pod.namespace, pod.charge.group), pod.uid, member)
        if pod.node_name:
            self._on_node.setdefault(pod.node_name, set()).add(pod.uid)
            if (node := self.nodes.get(pod.node_name)) and node.machine.gpu_model:
                accounts = self.matcher.accounts(pod, project, (node.machine.gpu_model,))
        if holding and pod.deletion_deadline is not None:
            self._terminating.add(pod.uid)
        return Entry(pod, accounts, holding=holding)

    def _uncount(self, uid: str) -> None:
        if not (entry := self.entries.pop(uid, None)):
            return
        pod = entry.pod
        self._tally(entry, -1)
        self._terminating.discard(uid)
        if entry.lane:
            self.lanes.remove(pod, entry.lane)
        if pod.charge and pod.charge.group:
            self.bookings.remove((pod.namespace, pod.charge.group), uid)
        if pod.node_name and (neighbours := self._on_node.get(pod.node_name)):
            neighbours.discard(uid)
            if not neighbours:
                del self._on_node[pod.node_name]

    def _tally(self, entry: Entry, sign: int) -> None:
        gpus = sign * entry.pod.gpus
        for account in entry.accounts:
            if entry.holding:
                _add(self.used, account, gpus)
                if entry.pod.unschedulable:
                    _add(self.unschedulable, account, gpus)
            elif entry.queued and account.scope == "total":
                _add(self.queued_pods, account, sign)
                _add(self.queued_gpus, account, gpus)


def _shape(quota: Quota | None) -> object:
    """What decides a pod's accounts. A new limit alone moves no pod."""
    return quota and (quota.match, quota.enforced, bool(quota.per_user), bool(quota.per_project))


def _add(counter: Counter[Account], account: Account, amount: int) -> None:
    if total := counter.get(account, 0) + amount:
        counter[account] = total
    else:
        del counter[account]  # Users and projects come and go.
