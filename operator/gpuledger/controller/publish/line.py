"""Keeps the places in line where everyone can read them. One write serves the whole queue, however long."""

import asyncio
import time

from gpuledger.answers.live.places import positions
from gpuledger.controller.leadership.leader import Leader
from gpuledger.controller.problems import reported
from gpuledger.controller.watch.view import View
from gpuledger.kube.api import MERGE, Api
from gpuledger.kube.line import LINE, as_text
from gpuledger.queue import Queue

ROUND_SECONDS = 2
_SHARE = 0.005
"""Of the loop's time, so a long queue is written seldom."""


async def keep_line(api: Api, view: View, leader: Leader) -> None:
    written, pause = None, 0.0
    while True:
        await asyncio.sleep(max(pause, ROUND_SECONDS))
        if not leader.active:
            pause = 0
            continue
        began_at = time.thread_time()
        text = places_in(view.queue)
        pause = (time.thread_time() - began_at) / _SHARE
        if (leader.term, text) != written:
            with reported("status"):
                await api.patch(LINE, {"data": {"places": text}}, MERGE)
                written = leader.term, text


def places_in(queue: Queue) -> str:
    if not queue.has_waiting:
        return ""
    explainer = queue.explain()
    found = positions(queue, explainer, explainer.line_up())
    return as_text((spot.place.id, *place) for spot, places in found for place in places.items())
