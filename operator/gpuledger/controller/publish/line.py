"""Keeps the places in line where everyone can read them. One write serves the whole queue, however long."""

import asyncio
from collections.abc import Callable

from gpuledger.answers.live.places import positions
from gpuledger.controller.leadership.leader import Leader
from gpuledger.controller.pace import Pace
from gpuledger.controller.problems import reported
from gpuledger.controller.watch.view import View
from gpuledger.kube.api import MERGE, Api
from gpuledger.kube.line import LINE, as_text
from gpuledger.queue import Queue

ROUND_SECONDS = 2
_SHARE = 0.02
"""Of the process's time, so a long queue is written seldom."""


async def keep_line(api: Api, view: View, leader: Leader) -> None:
    written, pace = None, Pace(_SHARE)
    while True:
        await pace.rest(at_least=ROUND_SECONDS)
        text = ""
        if leader.active and view.queue.has_waiting:
            # Thousands of places take a second, for which neither releases nor admission may wait.
            text = await asyncio.to_thread(_places_in, view.queue.fork_later(), pace)
        if leader.active and (leader.term, text) != written:
            with reported("status"):
                await api.patch(LINE, {"data": {"places": text}}, MERGE)
                written = leader.term, text


def _places_in(fork: Callable[[], Queue], pace: Pace) -> str:
    with pace.working():
        queue = fork()
        explainer = queue.explain()
        found = positions(queue, explainer, explainer.line_up())
        return as_text((spot.place.id, *place) for spot, places in found for place in places.items())
