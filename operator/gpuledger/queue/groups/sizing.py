"""Settles the size of a group whose pods do not show it: from its object, or else from the pods that come."""

from collections.abc import Collection

from gpuledger.model.groups.group import Group, Source
from gpuledger.model.groups.sizes import Size
from gpuledger.model.requests import Request
from gpuledger.queue.counting import Sets
from gpuledger.queue.lanes.lane import LaneKey

GATHER_SECONDS = 3
"""A controller creates a group's pods in one go, so this long after the last one they are taken to be all."""

Lookup = tuple[str, Source]
"""With the namespace."""


class Sizing:
    def __init__(self) -> None:
        self.awaits_answers = False
        """Set by a caller that looks every source up. A group then waits until it has."""
        self.wanted: Sets[Lookup, str] = Sets()
        """With the waiting requests that name each."""
        self.unanswered: set[Lookup] = set()
        self.answers: dict[Lookup, Size | None] = {}
        self.gathering: dict[str, float] = {}
        """Requests that wait for the other members to be created, and until when."""

    def add(self, request: Request, group: Group, key: LaneKey, now: float) -> LaneKey:
        """Puts into a waiting request's key its group, as far as that is known."""
        size = None
        if group.source:
            lookup = (request.namespace, group.source)
            self.wanted.count(lookup, request.id, +1)
            if lookup not in self.answers:
                self.unanswered.add(lookup)
                if self.awaits_answers:
                    return key._replace(owner=(request.namespace, group.name), group=group, is_gathering=True)
            size = self.answers.get(lookup)
        if size:
            name = f"{group.name}/stage-{size.stage}" if size.stage else group.name
            group = Group(name, size.members, size.gpus, size.basis, group.source)
            if size.members <= 1 and not size.is_spare:
                return key
        # Which of a PodGroup's members have no GPUs shows only once they are there.
        is_open = group.basis in ("at-least", "unknown") or (size and size.basis == "all-pods" and not size.gpus)
        if is_gathering := bool(is_open and now < request.created_at + GATHER_SECONDS):
            self.gathering[request.id] = request.created_at + GATHER_SECONDS
        elif group.basis == "unknown":
            return key
        elif size and size.is_spare:  # It has gathered too, or it could come before the members and take their room.
            return key._replace(owner=(request.namespace, group.name))
        return key._replace(owner=(request.namespace, group.name), group=group, is_gathering=is_gathering)

    def remove(self, request: Request, group: Group) -> None:
        self.gathering.pop(request.id, None)
        if group.source:
            self.wanted.count((request.namespace, group.source), request.id, -1)

    def forget_if_unwanted(self, lookup: Lookup) -> None:
        """Apart from `remove`, since a request that changes is removed and added again."""
        if lookup not in self.wanted:
            self.answers.pop(lookup, None)
            self.unanswered.discard(lookup)

    def answer(self, lookup: Lookup, size: Size | None) -> Collection[str]:
        """Returns the requests that this bears on."""
        if lookup not in self.wanted or (lookup in self.answers and self.answers[lookup] == size):
            return ()
        self.unanswered.discard(lookup)
        self.answers[lookup] = size
        return self.wanted[lookup]
