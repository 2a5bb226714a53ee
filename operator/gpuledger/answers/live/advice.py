"""What each of the reasons that pools, budgets and groups bring means, and what the pod's owner can do about it."""

from gpuledger.model import names
from gpuledger.queue import Entry, Queue, Wait

ADVICE = {
    "budget": (
        "The budget is spent, so nothing more is released in this period. Running pods go on. To start sooner, ask "
        "an admin to raise `budget.gpuHours`."
    ),
    "unevictable-limit": (
        f"Pods with {names.EVICTABLE}=false may not borrow, and the team's guarantee has no room for one more. "
        "Submit it without that setting to borrow, at the risk of eviction."
    ),
    "guarantee": (
        "The pool's free GPUs are kept for a pod that waits within its team's guarantee, which goes before every "
        "borrower. Lending goes on once that pod has started."
    ),
    "crowded-out": (
        "It cannot start beside the guarantees that are in use or waited for. No GPUs are kept for it and smaller "
        "pods pass it, until those teams have less work. Ask for fewer GPUs, or ask an admin for a guarantee that "
        "holds it."
    ),
    "not-lent": "The pool's idle GPUs are guaranteed to others, whose `lendingLimit` keeps them from being lent.",
    "eviction-refused": (
        "Its team borrows nothing more, because the eviction of one of the team's pods was refused. End that pod, or "
        "loosen its PodDisruptionBudget."
    ),
}
_RESERVED_IN_A_POOL = (
    "The free GPUs are kept for a larger pod whose turn has come, so that small pods cannot pass it for ever. This "
    "one is considered again once that pod has started."
)
_UNSETTLED = (
    "Some pods of its group are yet to be created, and another group that has started may also need more than it has "
    f"booked. They could block each other, so this one waits. State its GPUs in {names.GROUP_GPUS} to avoid that."
)
_GUESSED = (
    "The size of its group's pods that are yet to be created is a guess. State the GPUs of all together in "
    f"{names.GROUP_GPUS}."
)
_NO_GROUP = f'If its pods do not need each other, give them {names.GROUP_SIZE}: "1", and they start one by one.'


def advice_on(state: Queue, entry: Entry, wait: Wait) -> str | None:
    """None where the pod's own message says it all."""
    own = _RESERVED_IN_A_POOL if wait.reason == "reserved" and entry.team else ADVICE.get(wait.reason)
    if own or not ((group := entry.group) and (demand := entry.demand) and wait.account):
        return own
    balance = state.balance(wait.account)
    if wait.reason != "too-large":
        return _UNSETTLED if balance.risks_deadlock(demand) else None
    if demand.gpus > balance.limit:
        return None
    return _GUESSED if demand.at_most else _NO_GROUP if group.source else None
