"""Why no node takes a request, and which are kept for it."""

from gpuledger.formats.wording import counted, some_of
from gpuledger.model.nodes.node import PORT
from gpuledger.queue.lanes.lane import Entry, Lane
from gpuledger.queue.nodes.placing import could_ever_fit
from gpuledger.queue.policy.kept_nodes import keeps
from gpuledger.queue.policy.nodes import outlook_of
from gpuledger.queue.policy.passing import guarantee_elsewhere
from gpuledger.queue.policy.verdict import Verdict
from gpuledger.queue.snapshot import Snapshot, once

_WORDS = {"cpu": "CPU", "memory": "memory", "pods": "room for one more pod"}


def node_note(snapshot: Snapshot, entry: Entry, verdict: Verdict) -> str | None:
    if not (wait := next((each for each in verdict.waits if each.on_nodes), None)):
        return None
    if wait is not verdict.waits[0] and entry.request.id not in keeps(snapshot):
        return None  # Nodes are full when their quota is, so that alone is no news.
    if wait.kept_for:
        nodes = sorted(keeps(snapshot)[wait.kept_for.id].placement.nodes)
        return f"The free room on {some_of(nodes)} is kept for {wait.kept_for.namespace}/{wait.kept_for.name}."
    lanes = [lane.deciding for lane in entry.open_lanes]
    lane = next((each for each in lanes if outlook_of(snapshot, each) == "later"), None)
    if not lane and any(guarantee_elsewhere(snapshot, each) for each in lanes):
        return "It waits for its guarantee, or for a free node of another model."
    if not lane and any(could_ever_fit(snapshot.state.fleet, each.wants, services_stay=False) for each in lanes):
        return "Services, which do not end by themselves, are in its way on the nodes that could take it."
    if not lane:
        who = "No nodes could take all of its group" if lanes[0].key.group else "No node could take it"
        return f"{who}, even once all tasks had ended. Check its requests, selectors and tolerations."
    first = lane.first().id if lane.key.group else entry.request.id
    if not (keep := keeps(snapshot).get(first)):
        return f"{_lack(snapshot, lane)}."
    nodes, state = sorted(keep.placement.nodes), snapshot.state
    left = counted(sum(pod in state.entries for node in nodes for pod in state.fleet.on_node[node]), "pod")
    are, have = ("is", "has") if len(nodes) == 1 else ("are", "have")
    return f"{_lack(snapshot, lane)}; {some_of(nodes)} {are} kept for it, and {have} {left} left."


@once
def _lack(snapshot: Snapshot, lane: Lane) -> str:
    wants = lane.wants
    if (pods := sum(count for _, count in wants.pods)) > 1 and not wants.has_started:
        within = f" within one {wants.topology[:100]}" if wants.topology else ""
        return f"The {pods} pods of its group do not all find a node{within}"
    (kind, gpus), *others = wants.first.needs
    with_gpus = [
        free for free in map(snapshot.room.free, snapshot.state.fleet.allowed(wants.first)) if free[kind] >= gpus
    ]
    short = {
        _WORDS.get(name, name.replace(PORT, "host port ")) for free in with_gpus for name, n in others if free[name] < n
    }
    return f"The nodes with {gpus} free lack {' or '.join(sorted(short))}" if short else f"No node has {gpus} free"
