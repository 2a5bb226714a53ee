"""Joins pods to their ResourceClaims, so that the queue and the ledger see a claim's GPUs as a pod's own.

Several pods can use one claim. Exactly one of them, its carrier, is given the claim's GPUs, and the others follow it.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from gpuledger.model import names
from gpuledger.model.dra.claim_totals import counted_in, total_of
from gpuledger.model.dra.claims import Ask, Claim, ask_of
from gpuledger.model.dra.inventory import Inventory
from gpuledger.model.dra.pod_claims import Claimed, Reference
from gpuledger.model.pods.pod import Pod
from gpuledger.model.values import Json

_TEMPLATE = "template:"
_Rank = tuple[bool, bool, bool, tuple[float, int], float, float, str]


@dataclass(slots=True)
class _User:
    pod: Pod
    """As it was read."""
    keys: frozenset[str]
    """Of its claims and templates."""
    rank: _Rank
    claimed: Claimed | None = None
    is_for_gpus: bool = False
    """Or ever was, since it then has a row that must be closed."""
    asks: dict[str, Ask] = field(default_factory=dict)
    """What each of its claims last came to."""
    allocated: dict[str, Ask] = field(default_factory=dict)
    """The same, of those that were allocated."""


class ClaimBook:
    """Each change returns the pods that it has changed, with their claims counted in."""

    def __init__(self, inventory: Inventory, tolerations: Sequence[Json] = ()) -> None:
        self.inventory = inventory
        self._tolerations = tolerations
        self.refused_to: str | None = None
        """Who keeps this book, if they may not list claims."""
        self._claims: dict[str, Claim] = {}
        """Templates too. See `key_of`."""
        self._users: dict[str, _User] = {}
        self._users_of: dict[str, set[str]] = {}
        self._carriers: dict[str, _User] = {}
        self._follow_the_slices: set[str] = set()
        self._ended: dict[str, Claimed] = {}

    def put(self, pod: Pod) -> list[Pod]:
        """The pod itself comes first."""
        old = self._users.get(pod.uid)
        if pod.ended or (pod.is_gated and pod.deletion_deadline is not None):
            if old:
                old.pod = pod
                self._ended[pod.uid] = self._work_out(old)
            return [self.recall(pod), *self._replace(pod.uid, None)]
        keys, rank = _keys_of(pod), _rank_of(pod)
        user = replace(old, pod=pod, keys=keys, rank=rank, claimed=None) if old else _User(pod, keys, rank)
        return sorted(self._replace(pod.uid, user), key=lambda each: each.uid != pod.uid)

    def count_in(self, pods: Sequence[Pod]) -> list[Pod]:
        """For a whole list. A later pod may change what an earlier one carries."""
        for pod in pods:
            self.put(pod)
        return list(map(self.recall, pods))

    def remove(self, uid: str) -> list[Pod]:
        self._ended.pop(uid, None)
        return self._replace(uid, None)

    def keep_only(self, uids: Collection[str]) -> list[Pod]:
        vanished = [uid for uid in (*self._users, *self._ended) if uid not in uids]
        return [*{pod.uid: pod for uid in vanished for pod in self.remove(uid) if pod.uid in uids}.values()]

    def recall(self, pod: Pod) -> Pod:
        """For an old event, or a pod that has ended. It changes nothing."""
        user = self._users.get(pod.uid)
        return counted_in(pod, (user.claimed if user else self._ended.get(pod.uid)) or self._in_hindsight(pod))

    def set_claim(self, key: str, claim: Claim | None) -> list[Pod]:
        if self._claims.get(key) == claim:  # Most events only change who has reserved it.
            return []
        self._claims.pop(key, None)
        if claim:
            self._claims[key] = claim
        return self._review(self._users_of.get(key, ()))

    def review_all(self) -> list[Pod]:
        """After a change to the classes, or to `refused_to`."""
        return self._review(self._users)

    def review_slices(self) -> list[Pod]:
        return self._review(list(self._follow_the_slices))

    def _replace(self, uid: str, new: _User | None) -> list[Pod]:
        old = self._users.pop(uid, None)
        self._follow_the_slices.discard(uid)
        for key in old.keys if old else ():
            self._users_of[key].remove(uid)
        if new:
            self._users[uid] = new
            for key in new.keys:
                self._users_of.setdefault(key, set()).add(uid)
        affected = {uid} if new else set()
        for key in {key for user in (old, new) if user for key in user.keys}:
            if not key.startswith(_TEMPLATE):
                affected.update(self._choose_carrier(key, old, new if new and key in new.keys else None))
            if not self._users_of[key]:
                del self._users_of[key]
        return self._review(affected)

    def _choose_carrier(self, key: str, old: _User | None, new: _User | None) -> Collection[str]:
        """Returns the pods that must be looked at again."""
        users, last = self._users_of[key], self._carriers.pop(key, None)
        if not users:
            return ()
        candidates = [last, new] if last and last is not old else [self._users[uid] for uid in users]
        carrier = self._carriers[key] = min(filter(None, candidates), key=lambda user: user.rank)
        before, now = (last or carrier).pod, carrier.pod
        if (before.is_gated or now.is_gated) and (before.uid, before.is_gated) != (now.uid, now.is_gated):
            return users  # They wait for a held carrier, and name it.
        return users & {before.uid, now.uid}

    def _review(self, uids: Iterable[str]) -> list[Pod]:
        changed = []
        for user in map(self._users.__getitem__, uids):
            if (claimed := self._work_out(user)) != user.claimed:
                user.claimed = claimed
                changed.append(counted_in(user.pod, claimed))
        return changed

    def _work_out(self, user: _User) -> Claimed:
        pod, own, followed, awaits, has_its_own = user.pod, [], [], [], False
        self._follow_the_slices.discard(pod.uid)
        for reference in _references(pod):
            key = key_of(pod.namespace, reference.claim or "")
            carrier, claim = self._carriers.get(key, user).pod, self._find(pod, reference)
            ask = self._ask_of(user, reference.entry, claim)
            if not claim:
                awaits.append(self._why_missing(reference))
            if carrier.uid == pod.uid:
                own.append(ask)
                has_its_own |= bool(ask.gpus) and len(self._users_of.get(key, ())) < 2
            elif ask.gpus:
                followed.append(ask)
                if carrier.is_gated:
                    awaits.append(
                        f"{names.AWAITS_CLAIM} {reference.claim}, for which the pod {carrier.name} is queued."
                    )
        noted = pod.charge and pod.charge.claimed
        if noted and len(user.asks) < len(_references(pod)):  # A claim was deleted before this replica started.
            own = [Ask(noted.gpus, is_fixed=False)]
        if pod.node_name and not pod.ended:  # With no figure, the ledger would keep that of its time as a follower.
            own = [ask._replace(cards=ask.gpus) if ask.cards is None else ask for ask in own]
        extended = pod.claims and pod.claims.extended
        given = self._ask_of(user, "", self._find(pod, Reference("", extended, None))) if extended else Ask()
        user.is_for_gpus |= bool(noted) or any(ask.gpus for ask in (*own, *followed))
        return total_of(own, followed, self._tolerations if pod.is_gated else None)._replace(
            is_for_gpus=user.is_for_gpus,
            has_its_own=has_its_own,
            requested_cards=given.cards if given.gpus else None,
            requested_parts=given.parts,
            awaits=awaits[0] if awaits and pod.is_gated else None,
        )

    def _ask_of(self, user: _User, entry: str, claim: Claim | None) -> Ask:
        """A claim is freed and deleted as its pod ends, and those events may come before the pod's."""
        given = user.allocated.get(entry) if user.pod.node_name else None
        if not claim or (given and (claim.results is None or user.pod.ended)):
            return given or user.asks.get(entry) or Ask()
        ask = user.asks[entry] = ask_of(claim, self.inventory)
        if claim.results is not None:
            if ask.cards is None and given and given.gpus == ask.gpus:
                ask = given
            user.allocated[entry] = ask
        if ask.takes_all or (claim.results and ask.cards is None):
            self._follow_the_slices.add(user.pod.uid)
        return ask

    def _find(self, pod: Pod, reference: Reference) -> Claim | None:
        """The claim outranks its template, which can be deleted or replaced once the claim is made."""
        claim = self._claims.get(key_of(pod.namespace, reference.claim or ""))
        return claim or self._claims.get(key_of(pod.namespace, reference.template or "", template=True))

    def _why_missing(self, reference: Reference) -> str:
        what = f" {reference.claim}" if reference.claim else f"Template {reference.template}"
        why = f"{self.refused_to} may not read" if self.refused_to else "does not exist"
        return f"{names.AWAITS_CLAIM}{what}, which {why}."

    def _in_hindsight(self, pod: Pod) -> Claimed:
        """For a pod whose life this replica has not seen. A guess must not replace the count that the ledger has."""
        if noted := pod.charge and pod.charge.claimed:
            return Claimed(noted.gpus if noted.fixed else 0, is_for_gpus=True, is_unknown=not noted.fixed)
        claims = filter(None, (self._find(pod, reference) for reference in _references(pod)))
        total = total_of([ask_of(Claim(claim.requests), self.inventory) for claim in claims])
        return total if total.is_fixed else total._replace(gpus=0, cards=None, is_unknown=True)


def key_of(namespace: str, name: str, *, template: bool = False) -> str:
    return f"{_TEMPLATE if template else ''}{namespace}/{name}"


def _references(pod: Pod) -> tuple[Reference, ...]:
    return pod.claims.references if pod.claims else ()


def _keys_of(pod: Pod) -> frozenset[str]:
    claims = (pod.claims and pod.claims.extended, *(each.claim for each in _references(pod)))
    templates = (key_of(pod.namespace, each.template, template=True) for each in _references(pod) if each.template)
    return frozenset((*(key_of(pod.namespace, name) for name in claims if name), *templates))


def _rank_of(pod: Pod) -> _Rank:
    """The lowest carries a claim: the pod that was released for it, else the one that is first in line."""
    was_charged = bool(pod.charge and pod.charge.claimed and pod.charge.claimed.gpus)
    urgency = (-(pod.bumped_at or 0), -pod.priority) if pod.is_gated else (0, 0)
    created_at = pod.life.created_at or 0
    since = pod.life.released_at or created_at
    return bool(pod.other_gates), pod.is_gated, not was_charged, urgency, since, created_at, pod.name
