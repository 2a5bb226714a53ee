"""Whether a request waits for a node. Only where nodes are fixed: an autoscaler adds none for a gated pod."""

from collections.abc import Iterator
from typing import Literal, get_args

from gpuledger.queue.lanes.index import Branch, by_place
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.nodes.placing import Placement, could_ever_fit, find, needs_no_new_node
from gpuledger.queue.nodes.wants import Wants
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.quotas.fit import Demand
from gpuledger.queue.snapshot import Snapshot, once

Outlook = Literal["now", "later", "never", "unchecked"]
"""When a node can take it, were none kept. An unchecked one is released whether or not."""
_BY_SIZE: tuple[Outlook, ...] = get_args(Outlook)
"""A pod that asks for more has the same outlook, or one further on."""


def outlook_of(snapshot: Snapshot, lane: Lane) -> Outlook:
    return outlook_for(snapshot, lane.wants) if lane.wants.hardware else "unchecked"


def outlooks_of(snapshot: Snapshot, demand: Demand) -> tuple[Outlook, ...]:
    """Those that the lanes with this demand may have. Mostly that is one."""
    return _outlooks(snapshot, demand.wants) if demand.wants else ("unchecked",)


@once
def _outlooks(snapshot: Snapshot, wants: Wants) -> tuple[Outlook, ...]:
    first, last = (_BY_SIZE.index(outlook_for(snapshot, each)) for each in extremes_of(snapshot, wants))
    return _BY_SIZE[first : last + 1]


@once
def extremes_of(snapshot: Snapshot, wants: Wants) -> tuple[Wants, Wants]:
    return snapshot.state.waiting.extremes.of(wants)


def lanes_with(snapshot: Snapshot, branch: Branch, outlook: Outlook) -> Iterator[Lane]:
    are_alike = outlooks_of(snapshot, branch.demand) == (outlook,)
    return (lane for lane in by_place([branch]) if are_alike or outlook_of(snapshot, lane) == outlook)


@once
def outlook_for(snapshot: Snapshot, wants: Wants) -> Outlook:
    fixing = snapshot.tree.fixing(wants.hardware)
    if fixing and free_nodes(snapshot, wants):
        return "now"
    if not (fixing and wants.first.footprint.has_whole_gpus):
        return "unchecked"
    if could_ever_fit(snapshot.state.fleet, wants):
        return "later"
    return "never" if fixing.nodes or needs_no_new_node(snapshot.state.fleet, wants) else "unchecked"


@once
def free_nodes(snapshot: Snapshot, wants: Wants) -> Placement | None:
    return find(snapshot.state.fleet, None, wants)


def keeps_by_count(snapshot: Snapshot, outlook: Outlook, account: Account) -> bool:
    """Eight free GPUs on eight nodes are of no use. Where the account is all its nodes, some of those are kept."""
    return outlook != "never" and not (outlook == "later" and account in snapshot.tree.all_nodes)
