"""How far kopf's watch of one resource has got, what vanished between its lists, and whether it is fresh.

kopf tells a handler none of that, but its requests do. A list ends at the first watch after it, and each watch begins
at the position that the last one reached. Events of different objects reach their handlers out of order, so a request
is held back until the handlers have run dry. Only then is its position taken as ours.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import aiohttp

from gpuledger.controller.problems import report, reported
from gpuledger.kube.api import WATCH_SECONDS, Api
from gpuledger.model.values import Json, version_of

STALE_SECONDS = 15
"""A well watch is known to be complete up to between 2.5 and 7.5 s ago."""
_SHORT_WATCH_SECONDS = 1
"""Only a watch's end shows that it has caught up, so the one after a list or a failure ends soon."""
_SILENCE_SECONDS = 0.5
_IDLE_TURNS = 20
"""kopf needs fewer than ten turns of the loop to bring an event that it has read to its handler."""
_POLL_SECONDS = 0.02


class _Probe(NamedTuple):
    """The cluster's version, asked for apart from the watch."""

    asked_at: float
    version: int


@dataclass
class _Connection:
    response: aiohttp.ClientResponse
    opened_at: float
    seconds: int
    ended_at: float | None = None

    @property
    def ran_its_time(self) -> bool:
        """The server ended it as agreed, and kopf has read all of it."""
        lasted = (self.ended_at or 0) - self.opened_at
        return lasted >= self.seconds / 2 and self.response.content.at_eof()


class Watch:
    """All times are by the monotonic clock."""

    def __init__(self, api: Api, path: str, after: Callable[[], Sequence["Watch"]] = tuple) -> None:
        """The first list waits for those that `after` gives."""
        self._api = api
        self.path = path
        self.resource = path.rpartition("/")[2]
        self._after = after
        self.on_listed: list[Callable[[int, set[str], float], None]] = []
        """Given a version, the UIDs of all that existed at it, and when the list began."""
        self.on_advanced: list[Callable[[int, float | None], None]] = []
        """Given a version up to which every event is handled, and perhaps a time before which none is missing."""
        self.version: int | None = None
        """None while it lists."""
        self.has_listed = False
        self.list_began_at = 0.0
        self.complete_at = self.requested_at = time.monotonic()
        self.went_back = False
        """The cluster was restored to a state before our position. Only a new list helps."""

        self._listed_uids: set[str] = set()
        self._list_steps = self._most_list_steps = 0
        self._list_advanced_at = 0.0
        self._connection: _Connection | None = None
        self._probe_due = asyncio.Event()
        self._probes: deque[_Probe] = deque(maxlen=100)
        self._last_probed = 0
        self._handlers_running = self._events_handled = self._highest_handled = 0
        self._last_event_at = self._wanted_at = 0.0

    @property
    def age(self) -> float:
        return time.monotonic() - self.complete_at

    @property
    def progressed_at(self) -> float:
        """A large cluster's list takes long, and all that time the watch is well though not fresh."""
        return max(self.complete_at, self._list_advanced_at)

    @property
    def fresh(self) -> bool:
        return self.version is not None and not self.went_back and self.age < STALE_SECONDS

    @contextmanager
    def handling(self, body: Json) -> Iterator[None]:
        """Around every handler's work."""
        if self.version is None:
            self._listed_uids.add(body["metadata"]["uid"])
            self._count_list_step()
        self._handlers_running += 1
        try:
            yield
        finally:
            self._handlers_running -= 1
            self._events_handled += 1
            self._highest_handled = max(self._highest_handled, version_of(body))
            self._last_event_at = time.monotonic()

    async def intercept(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """A middleware for kopf's session."""
        if request.method != "GET" or not request.url.path.endswith(self.path):
            return await send(request)
        while not all(watch.has_listed for watch in self._after()):
            self.requested_at = self._list_advanced_at = time.monotonic()
            await asyncio.sleep(_POLL_SECONDS)
        await self._until_handlers_are_idle()
        self.requested_at = time.monotonic()
        if "watch" in request.url.query:
            return await self._open(request, send)
        if "continue" not in request.url.query:
            self.forget_position()
        response = await self._send(request, send)
        if response.ok:
            self._count_list_step()
        return response

    def _count_list_step(self) -> None:
        """A page or an object. A list that keeps starting over advances only where it gets further than before."""
        self._list_steps += 1
        if self._list_steps > self._most_list_steps:
            self._most_list_steps, self._list_advanced_at = self._list_steps, time.monotonic()

    def forget_position(self) -> None:
        self.version, self.went_back, self._connection = None, False, None
        self.list_began_at, self._listed_uids, self._highest_handled = time.monotonic(), set(), 0
        self._probes.clear()
        self._last_probed = self._list_steps = 0

    def start_afresh(self) -> None:
        """For a watch that has not been running, and so is neither stale nor stalled."""
        self.forget_position()
        self.has_listed = False
        self.complete_at = self.requested_at = time.monotonic()

    def reconnect(self) -> None:
        if self._connection:
            self._connection.response.close()

    async def reach(self, version: int) -> None:
        """Returns once every event up to `version`, which must be an event's, is handled, or a new list has begun."""
        list_began_at = self.list_began_at
        while (self.version or -1) < version and self.list_began_at == list_began_at:
            if self._highest_handled >= version:
                self.reconnect()  # Or it would take until this watch's end to be sure of the earlier events.
            await asyncio.sleep(_POLL_SECONDS)

    async def catch_up(self) -> None:
        """Returns once no event from before this call can be missing, which takes a second or two."""
        since = self._wanted_at = time.monotonic()
        self.reconnect()
        while self.complete_at < since:
            await asyncio.sleep(_POLL_SECONDS)

    async def keep_probing(self) -> None:
        """Once in the middle of each watch. Events alone prove nothing, since they may have lain in a buffer."""
        while True:
            await self._probe_due.wait()
            self._probe_due.clear()
            asked_at, highest = time.monotonic(), max(self.version or 0, self._last_probed)
            with reported("watch"):
                version = await self._api.current_version(self.path)
                if asked_at > self.list_began_at:
                    # A watch from a version in the future is silent, and would pass for a quiet one.
                    self.went_back = self.went_back or version < highest
                    self._last_probed = version
                    self._probes.append(_Probe(asked_at, version))

    async def _open(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        last, self._connection = self._connection, None
        self._take_position(int(request.url.query["resourceVersion"]), last)
        if last and last.ended_at and not last.ran_its_time:
            report("watch", f"{self.path}: The watch was closed early.")
            await asyncio.sleep(_SILENCE_SECONDS)  # kopf would open the next at once, however often that happens.
        is_well = last and last.ran_its_time and self.age < WATCH_SECONDS and self.complete_at >= self._wanted_at
        seconds = WATCH_SECONDS if is_well else _SHORT_WATCH_SECONDS
        request.url = request.url.update_query(timeoutSeconds=seconds)
        opened_at = time.monotonic()
        response = await self._send(request, send)
        if response.ok:
            connection = self._connection = _Connection(response, opened_at, seconds)
            response.content.on_eof(lambda: setattr(connection, "ended_at", time.monotonic()))
            asyncio.get_running_loop().call_later(opened_at + seconds / 2 - time.monotonic(), self._probe_due.set)
        return response

    def _take_position(self, version: int, last: _Connection | None) -> None:
        if self.version is None:
            uids, self._listed_uids, self._most_list_steps = self._listed_uids, set(), 0
            for listed in self.on_listed:
                listed(version, uids, self.list_began_at)
            complete_at: float | None = self.list_began_at
        else:
            complete_at = None if self.went_back else self._proven_complete_at(version, last)
        self.version, self.has_listed = version, True
        self.complete_at = complete_at or self.complete_at
        for advanced in self.on_advanced:
            advanced(version, complete_at)

    def _proven_complete_at(self, version: int, last: _Connection | None) -> float | None:
        """The time of the last probe that the watch has passed, or after which the server had nothing more to send."""
        drained_until = -math.inf
        if last and last.ran_its_time and (last.ended_at or 0) - self._last_event_at >= _SILENCE_SECONDS:
            drained_until = last.opened_at + 0.9 * last.seconds
        proven = None
        while self._probes and (self._probes[0].version <= version or self._probes[0].asked_at <= drained_until):
            proven = self._probes.popleft().asked_at
        return proven

    async def _until_handlers_are_idle(self) -> None:
        idle_turns, handled = 0, self._events_handled
        while idle_turns < _IDLE_TURNS:
            await asyncio.sleep(_POLL_SECONDS if self._handlers_running else 0)
            idle_turns = 0 if self._handlers_running or handled != self._events_handled else idle_turns + 1
            handled = self._events_handled

    async def _send(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        """kopf tries again by itself, and its own log of that is switched off."""
        try:
            response = await send(request)
        except (aiohttp.ClientError, OSError) as error:
            report("watch", f"{self.path}: No answer from the API server: {error}")
            raise
        if not response.ok:
            report("watch", f"{self.path}: HTTP {response.status}")
        if response.status == 401:
            # Our credentials renew themselves. kopf would log in anew, which ends every watch and can stop kopf.
            response.release()
            raise aiohttp.ClientConnectionError("the credentials were not accepted")
        return response
