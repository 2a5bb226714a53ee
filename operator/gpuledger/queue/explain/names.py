"""Names in a quota's `match` that nothing in the cluster bears, which are mostly typing errors."""

from collections.abc import Iterator
from difflib import get_close_matches

from gpuledger.model.quotas.quota import Match
from gpuledger.queue.snapshot import Snapshot, once

_MOST_SHOWN = 3


def unmatched(snapshot: Snapshot) -> dict[str, str]:
    present, found = _present(snapshot), {}
    pools = {quota.pool for quota in snapshot.tree.quotas.values()}
    for name, quota in snapshot.tree.quotas.items():
        unseen = [each for each in _named_by(quota.match) if not _is_seen(snapshot, *each)]
        if sum(kind == "namespace" for kind, _ in unseen) < len(quota.match.namespaces):  # One of them is enough.
            unseen = [each for each in unseen if each[0] != "namespace"]
        if name in snapshot.tree.without_match and name not in pools:
            found[name] = "It has no `match`, and no quota names it as its pool."
        elif unseen:
            found[name] = " ".join(_told(kind, value, present[kind]) for kind, value in unseen[:_MOST_SHOWN])
    return found


def seen_names(snapshot: Snapshot, quota: str) -> list[str]:
    named = _named_by(snapshot.tree.quotas[quota].match)
    return [f"{kind}/{value}" for kind, value in named if kind != "namespace" and _is_seen(snapshot, kind, value)]


def _named_by(match: Match) -> Iterator[tuple[str, str]]:
    yield from [("project", match.project)] if match.project else []
    yield from [("model", match.gpu_model)] if match.gpu_model else []
    yield from (("namespace", each) for each in sorted(match.namespaces))


def _is_seen(snapshot: Snapshot, kind: str, value: str) -> bool:
    present = _present(snapshot)[kind]
    is_present = value in present or (kind == "model" and value.casefold() in map(str.casefold, present))
    return is_present or f"{kind}/{value}" in snapshot.state.evidence.seen


@once
def _present(snapshot: Snapshot) -> dict[str, set[str]]:
    state, namespaces = snapshot.state, snapshot.state.assignments.namespaces
    models = (node.machine.gpu_model for node in state.nodes.values())
    return {
        "namespace": {*namespaces, *(scope.namespace for scope in state.tallies.in_scope)},
        "project": {
            *(each.project or name for name, each in namespaces.items()),
            *(s.project for s in state.tallies.in_scope),
        },
        "model": set(filter(None, models)),
    }


def _told(kind: str, value: str, present: set[str]) -> str:
    spellings = {each.casefold(): each for each in sorted(present)}
    nearest = "".join(
        f' The nearest is "{spellings[each][:100]}".' for each in get_close_matches(value.casefold(), spellings, 1, 0.5)
    )
    return f'No {kind} "{value}" has been seen.{nearest}'
