"""Which limits a pod's GPUs count against."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from gpuledger.model.pods import Pod
from gpuledger.model.quotas import Limit, Match, Quota


class Account(NamedTuple):
    """One thing with a limit: a quota as a whole, or one user's or one project's allowance in it."""

    quota: str
    scope: Literal["total", "user", "project"] = "total"
    holder: str | None = None


Accounts = tuple[Account, ...]


def limit_of(account: Account, quota: Quota) -> Limit:
    allowance = quota.per_user if account.scope == "user" else quota.per_project if account.scope == "project" else None
    return allowance or quota.limit


def in_scope(match: Match, pod: Pod, project: str) -> bool:
    """The part of a match that is the same for a whole team's pods."""
    return (
        match.project in (None, project)
        and match.domain in (None, pod.task.domain)
        and (not match.namespaces or pod.namespace in match.namespaces)
    )


def matches_pod(quota: Quota, pod: Pod, models: Iterable[str]) -> bool:
    match = quota.match
    if match.gpu_model and match.gpu_model.casefold() not in map(str.casefold, models):
        return False
    charged = pod.charge is not None and quota.name in pod.charge.quotas
    return charged or all(requirement.holds(pod.labels) for requirement in match.selector)


def accounts_in(quota: Quota, pod: Pod, project: str) -> list[Account]:
    accounts = [Account(quota.name)]
    if quota.per_user:
        accounts.append(Account(quota.name, "user", pod.task.username))
    if quota.per_project:
        accounts.append(Account(quota.name, "project", project))
    return accounts


class Matcher:
    """The quotas, with a memo of those in each team's scope, so that a pod is not tried against them all."""

    _MEMO_SIZE = 20_000

    def __init__(self, quotas: Iterable[Quota]) -> None:
        self._quotas = sorted(quotas, key=lambda quota: quota.name)
        self._scopes: dict[tuple[str, str, str | None], list[Quota]] = {}

    def scoped(self, pod: Pod, project: str) -> list[Quota]:
        key = (pod.namespace, project, pod.task.domain)
        if key not in self._scopes:
            if len(self._scopes) >= self._MEMO_SIZE:
                self._scopes.clear()
            self._scopes[key] = [quota for quota in self._quotas if in_scope(quota.match, pod, project)]
        return self._scopes[key]

    def accounts(self, pod: Pod, project: str, models: Iterable[str]) -> Accounts:
        if not pod.gpus:
            return ()
        quotas = (quota for quota in self.scoped(pod, project) if matches_pod(quota, pod, models))
        return tuple(account for quota in quotas for account in accounts_in(quota, pod, project))
