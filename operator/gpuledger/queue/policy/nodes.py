"""Whether a request waits for a node. Only where nodes are fixed: an autoscaler adds none for a gated pod."""

from typing import Literal

from gpuledger.queue.nodes.placing import Placement, could_ever_fit, find, needs_no_new_node
from gpuledger.queue.nodes.wants import Wants
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.quotas.fit import Demand
from gpuledger.queue.snapshot import Snapshot, once

Outlook = Literal["unchecked", "now", "later", "never"]
"""When a node can take it, were none kept. An unchecked one is released whether or not."""


def outlook_of(snapshot: Snapshot, demand: Demand) -> Outlook:
    return outlook(snapshot, demand.wants) if demand.wants else "unchecked"


@once
def outlook(snapshot: Snapshot, wants: Wants) -> Outlook:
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


def keeps_by_count(snapshot: Snapshot, demand: Demand, account: Account) -> bool:
    """Eight free GPUs on eight nodes are of no use. Where the account is all its nodes, some of those are kept."""
    prospect = outlook_of(snapshot, demand)
    return prospect != "never" and not (prospect == "later" and account in snapshot.tree.all_nodes)
