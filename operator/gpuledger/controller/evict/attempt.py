"""Carries out one eviction of the queue's: a dry run for each pod, then the intent on each, then the Eviction API."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Literal

from gpuledger.controller.evict.disruption import beyond_budgets
from gpuledger.controller.evict.evicted import Evicted
from gpuledger.controller.problems import report, reported
from gpuledger.controller.watch.view import View
from gpuledger.kube import patches
from gpuledger.kube.api import Api, ApiError, pod_path
from gpuledger.kube.gate import PATCH_SECONDS
from gpuledger.model.requests import Request
from gpuledger.queue import Evict

REFUSAL_SECONDS = 30
"""How long a pod whose eviction was refused is left alone, and its team borrows no more."""
_AT_ONCE = 8

Outcome = Literal["done", "refused", "called off", "in doubt"]
"""After `refused`, nothing was written, and others can be chosen at once. After `in doubt`, one may yet be evicted."""


class Attempt:
    def __init__(self, api: Api, view: View, evicted: Evicted, evict: Evict, may_send: Callable[[], bool]) -> None:
        self._api = api
        self._view = view
        self._evicted = evicted
        self._evict = evict
        self._may_send = may_send
        self._pods = {request.id: view.pods.by_uid[request.id] for request in evict.requests}
        self._was_refused = False
        self._sent: list[Request] = []
        """Evicted, or perhaps so."""

    async def begin(self, is_timely: Callable[[], bool]) -> Outcome:
        """`is_timely` says whether the view that chose them can still be trusted."""
        self._assume()
        outcome: Outcome = "called off"
        if not (await self._for_all(self._try) and await self._budgets_allow()):
            outcome = "refused" if self._was_refused else outcome
        elif is_timely() and await self._for_all(self._write_intent) and self._is_still_due() and is_timely():
            outcome = await self._remove_all(is_timely)
        if outcome != "done":
            # A group that may have lost a member must still go whole. The intent on the others sees to that.
            broken = set(map(_unit_of, self._sent))
            self.withdraw(each for each in self._evict.requests if _unit_of(each) not in broken)
        return outcome

    async def finish(self, is_timely: Callable[[], bool]) -> Outcome:
        """For the rest of a group, which shows the intent already."""
        if not await self._for_all(self._try):
            return "refused" if self._was_refused else "called off"
        return await self._remove_all(is_timely) if is_timely() else "called off"

    def withdraw(self, requests: Iterable[Request]) -> None:
        """The recharger then takes the intent off each pod that shows it, however many tries that takes."""
        for request in requests:
            self._view.pods.assume_eviction(request.id, None)

    def _assume(self) -> None:
        for request in self._evict.requests:
            self._view.pods.assume_eviction(request.id, self._evict.eviction)

    def _is_still_due(self) -> bool:
        """The writes may have taken seconds, in which a pod can start, end or be given up."""
        self.withdraw(self._evict.requests)
        due = self._view.queue.explain().evictions_due()
        is_due = any({request.id for request in each.requests} == self._pods.keys() for each in due)
        self._assume()
        return is_due

    async def _for_all(self, write: Callable[[Request], Awaitable[object]]) -> bool:
        requests = self._evict.requests
        for start in range(0, len(requests), _AT_ONCE):
            batch = requests[start : start + _AT_ONCE]
            if any(await asyncio.gather(*(self._error_of(each, write(each)) for each in batch))):
                return False
        return True

    async def _budgets_allow(self) -> bool:
        with reported("evict"):
            beyond = await beyond_budgets(self._api, self._evict.requests)
            for request, budget in beyond:
                report("evict", f"Disruption budget {request.namespace}/{budget} allows too few evictions at once.")
                self._leave_alone(request)
            return not beyond
        return False

    async def _try(self, request: Request) -> None:
        await self._post(request, self._may_send, dry_run=True)

    async def _write_intent(self, request: Request) -> None:
        assert request.charge
        path, pod = pod_path(request.namespace, request.name), self._pods[request.id]
        patch = patches.recharge(pod, request.charge)
        await self._api.patch(path, patch, timeout=PATCH_SECONDS, only_while=self._may_send)

    async def _remove_all(self, is_timely: Callable[[], bool]) -> Outcome:
        def may_send() -> bool:
            """Once one has gone, stopping would make that in vain."""
            return self._may_send() and (bool(self._sent) or is_timely())

        for request in self._evict.requests:
            self._evicted.expect(request.id)
            error = await self._error_of(request, self._post(request, may_send, dry_run=False))
            if not (error and error.refused):
                self._sent.append(request)
                self._evicted.count(request.id)
            if error and not _is_gone(error):
                return "called off" if error.refused else "in doubt"
        return "done"

    async def _post(self, request: Request, only_while: Callable[[], bool], *, dry_run: bool) -> None:
        max_grace = int(self._evict.eviction.max_grace)
        options = {
            # With none at all, the pod would vanish while its containers still held the GPUs.
            "gracePeriodSeconds": max(min(self._pods[request.id].grace_seconds, max_grace), 1),
            "preconditions": {"uid": request.id},
            "dryRun": ["All"] if dry_run else None,
        }
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": request.name},
            "deleteOptions": options,
        }
        path = f"{pod_path(request.namespace, request.name)}/eviction"
        # Only the parameter tells admission webhooks that it is a dry run, and some act on an eviction.
        params = {"timeout": f"{PATCH_SECONDS}s"} | ({"dryRun": "All"} if dry_run else {})
        await self._api.request("POST", path, body, params=params, timeout=PATCH_SECONDS, only_while=only_while)

    async def _error_of(self, request: Request, write: Awaitable[object]) -> ApiError | None:
        began_at = time.monotonic()
        try:
            await write
        except ApiError as error:
            if not _is_gone(error):
                report("evict", f"{request.namespace}/{request.name}: {error}")
                hung = time.monotonic() - began_at > PATCH_SECONDS - 1
                if (hung or _is_about_the_pod(error)) and self._may_send():
                    self._leave_alone(request, whole_namespace=hung)
            return error
        return None

    def _leave_alone(self, request: Request, *, whole_namespace: bool = False) -> None:
        """With its whole group, so that the queue counts on none of their GPUs."""
        self._was_refused, queue = True, self._view.queue
        for each in self._evict.requests:
            if _unit_of(each) == _unit_of(request):
                queue.note_refusal(each, queue.now + REFUSAL_SECONDS, whole_namespace=whole_namespace)


def _unit_of(request: Request) -> object:
    return request.charged_group or request.id


def _is_gone(error: ApiError) -> bool:
    """409 is for another pod of the same name. A webhook can deny with these codes too."""
    return error.status in (404, 409) and "denied" not in str(error)


def _is_about_the_pod(error: ApiError) -> bool:
    """Rather than trouble in the API server, which is no reason to choose another. Two budgets for a pod give a 500."""
    text = str(error).lower()
    return (error.refused and not error.turned_away) or "budget" in text or "webhook" in text
