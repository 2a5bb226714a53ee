"""Which quotas cover a request."""

from collections import Counter
from typing import NamedTuple

from gpuledger.model.quotas.quota import Match, Quota
from gpuledger.model.requests import Request
from gpuledger.queue.counting import Sets

_Clue = tuple[str | None, ...]
"""One fact about a request, such as its project or one of its labels."""
_ALWAYS: _Clue = ()


class Scope(NamedTuple):
    """The part of a request that is the same for a whole team."""

    namespace: str
    project: str
    domain: str | None

    def is_within(self, match: Match) -> bool:
        return (
            match.project in (None, self.project)
            and match.domain in (None, self.domain)
            and (not match.namespaces or self.namespace in match.namespaces)
        )


class Matcher:
    """Files each quota under a fact that all its requests share, so that a request is not tried against them all."""

    def __init__(self) -> None:
        self.quotas: dict[str, Quota] = {}
        self.label_keys: Counter[str] = Counter()
        """The labels that any selector looks at."""
        self._filed: Sets[_Clue, str] = Sets()
        self._clues_of: dict[str, list[_Clue]] = {}

    def set_quota(self, name: str, quota: Quota | None) -> None:
        if old := self.quotas.pop(name, None):
            self.label_keys -= Counter(rule.key for rule in old.match.selector)
        for clue in self._clues_of.pop(name, ()):
            self._filed.count(clue, name, -1)
        if quota:
            self.quotas[name] = quota
            self.label_keys.update(rule.key for rule in quota.match.selector)
            self._clues_of[name] = min(_alternative_clues(quota.match), key=self._crowding, default=[_ALWAYS])
            for clue in self._clues_of[name]:
                self._filed.count(clue, name, +1)

    def selecting(self, request: Request, scope: Scope) -> list[Quota]:
        """By name, and whatever GPU model they ask for."""
        clues = [_ALWAYS, ("namespace", scope.namespace), ("project", scope.project), ("domain", scope.domain)]
        for key, value in request.labels.items():
            clues += (("label", key), ("label", key, value))
        # A request stays in a quota whose selector it met on release, so that relabelling frees nothing.
        charged = self.quotas.keys() & request.charge.quotas if request.charge else set()
        candidates = charged.union(*filter(None, map(self._filed.get, clues)))
        return [
            quota
            for quota in map(self.quotas.__getitem__, sorted(candidates))
            if scope.is_within(quota.match)
            and (quota.name in charged or all(rule.holds(request.labels) for rule in quota.match.selector))
        ]

    def _crowding(self, clues: list[_Clue]) -> int:
        return max(len(self._filed[clue]) for clue in clues)


def _alternative_clues(match: Match) -> list[list[_Clue]]:
    """Each request that the match covers has at least one clue of every list."""
    alternatives: list[list[_Clue]] = [
        [("project", match.project)] if match.project else [],
        [("namespace", name) for name in match.namespaces],
        [("domain", match.domain)] if match.domain else [],
    ]
    for rule in match.selector:
        if rule.operator == "In":
            alternatives.append([("label", rule.key, value) for value in set(rule.values)])
        elif rule.operator == "Exists":
            alternatives.append([("label", rule.key)])
    return [clues for clues in alternatives if clues]
