"""Single events at one size and at ten times that, in process. None may be quadratic, or hold up the loop for long."""

import asyncio
import time
from functools import partial
from statistics import median

import uvloop

from benchmarks.load import Workload, as_received, start
from benchmarks.results import in_turns
from benchmarks.states import decision_ms, empty_view, repeated_ms, request, scrape_ms, settle, state_of
from gpuledger.model.groups.group import Group
from gpuledger.model.pods.pod import PodReader
from tests.support.builders import quota

FLAT, LINEAR = 2, 20
"""The most that ten times the size may cost. Quadratic work would cost 100 times as much."""
BLOCKED_MS = 100
"""Admission and the lease wait for whatever holds the loop."""


def scaling(results):
    def compare(name, measure, size, growth, at_most_ms=None):
        small, large = in_turns(partial(measure, size), partial(measure, 10 * size))
        results.ratio(f"{name.format(f'{10 * size:,}')}, to {size:,}", large, small, "ms", at_most=growth)
        if at_most_ms:
            results.amount(name.format(f"{10 * size:,}"), large, "ms", at_most=at_most_ms)

    def add_a_selector_quota(count):
        in_all, longest_turn = uvloop.run(_add_a_selector_quota(count))
        longest_turns.append(longest_turn)
        return in_all

    longest_turns = []
    small, large = in_turns(partial(add_a_selector_quota, 50), partial(add_a_selector_quota, 500))
    results.ratio("A new selector quota, 500 quotas and 5,000 pods, to a tenth", large, small, "ms", at_most=LINEAR)
    results.amount("The longest that it holds the loop", max(longest_turns), "ms", at_most=BLOCKED_MS)
    compare("Releasing a group of {}", _release_a_group, 200, LINEAR)
    for holder in ("user", "project"):
        compare(f"A decision with {{}} lanes of {holder}s", partial(_decide_at_limits, holder), 800, FLAT, 1)
    compare("A decision with {} lanes of groups", lambda count: decision_ms(_groups(count, 400), 2), 800, FLAT, 1)
    compare("One pod's mark behind {} groups", _work_out_a_mark, 250, FLAT, 1)
    compare("Reading a pod with {} sidecars", _read_sidecars, 500, LINEAR, BLOCKED_MS)
    compare("Every quota's standing with {} lanes", _work_out_standings, 800, LINEAR, BLOCKED_MS)
    compare("A scrape with {} running pods", lambda count: uvloop.run(_scrape(count)), 800, LINEAR, BLOCKED_MS)


async def _view(quotas, pods):
    view = empty_view()
    view.namespaces.see(as_received({"metadata": {"name": "team"}}))
    for body in quotas:
        view.quotas.see(as_received(body, generation=1))
    for body in pods:
        await view.see_pod(body, gone=False)
    return view


def _pods(count, teams):
    workload = Workload("team", count, gated=True)
    for index in range(count):
        body = as_received(workload.body(index), namespace="team")
        body["metadata"]["labels"]["team"] = f"team-{index % teams}"
        yield body


def _selector_quotas(count):
    return (quota(f"team-{i}", 0, match={"selector": {"matchLabels": {"team": f"team-{i}"}}}) for i in range(count))


async def _add_a_selector_quota(count):
    """It covers every pod. Returns the time in all and the longest turn of the loop, each the median of five."""
    view = await _view(_selector_quotas(count), _pods(10 * count, count))
    clock = asyncio.create_task(view.keep_time())
    selector = {"matchExpressions": [{"key": "team", "operator": "Exists"}]}
    new = as_received(quota("new", 0, match={"selector": selector}), generation=1)

    async def turns_after(*, gone):
        turns, last = [], time.thread_time()
        view.quotas.see(new, gone=gone)
        while view.queue.to_recount or not turns:
            await asyncio.sleep(0)
            turns.append(time.thread_time() - last)
            last += turns[-1]
        assert gone or view.queue.explain().standings()["new"].queued_pods == 10 * count
        return turns

    tries = []
    for _ in range(5):
        tries.append(await turns_after(gone=False))
        await turns_after(gone=True)
    clock.cancel()
    return 1000 * median(map(sum, tries)), 1000 * median(map(max, tries))


def _release_a_group(size):
    def release(state):
        assert settle(state) == size

    members = [request(index, group=Group("all", size)) for index in range(size)]
    states = [state_of([quota("cap", size)], members) for _ in range(3)]
    return repeated_ms(lambda: release(states.pop()), times=3)


def _at_limits(holder, count):
    """Each user, or each project, holds the one GPU that it may, and has two more pods waiting."""
    stages = ("holding", "waiting", "waiting")
    pods = (request(i, stages[i // count], **{holder: f"{holder}-{i % count}"}) for i in range(3 * count))
    state = state_of([quota("cap", 2 * count, **{f"per{holder.title()}Limit": 1})], pods)
    assert len({entry.lane for entry in state.entries.values()} - {None}) == count
    return state


def _decide_at_limits(holder, count):
    return decision_ms(_at_limits(holder, count))


def _groups(count, used, free=0):
    """Groups of two wait."""
    holders = (request(index, "holding") for index in range(used))
    members = (request(used + index, group=Group(f"group-{index // 2}", 2)) for index in range(2 * count))
    state = state_of([quota("cap", used + free)], (*holders, *members))
    assert len({entry.lane for entry in state.entries.values()} - {None}) == count
    return state


def _work_out_a_mark(count):
    """The free GPU is kept for the first group, which is the costliest reason to find."""
    state, last = _groups(count, 8, free=1), request(3 * count)
    state.put(last)
    assert state.explain().verdict(last.id).waits[0].reason == "reserved"
    return repeated_ms(lambda: state.explain().verdict(last.id).waits, times=200)


def _read_sidecars(count):
    body, reader = start(next(_pods(1, 1)), "n"), PodReader()
    sidecar = {"image": "proxy", "restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}}
    body["spec"]["initContainers"] = [sidecar | {"name": f"s{index}"} for index in range(count)]
    running = body["status"]["containerStatuses"][0]
    body["status"]["initContainerStatuses"] = [running | {"name": f"s{index}"} for index in range(count)]
    assert reader.read(body).cpu_cores > count
    return repeated_ms(lambda: reader.read(body), times=9)


def _work_out_standings(count):
    state = _at_limits("user", count)
    return repeated_ms(lambda: state.explain().standings(), times=9)


async def _scrape(count):
    teams = count // 40
    return scrape_ms(await _view(_selector_quotas(teams), (start(body, "n") for body in _pods(count, teams))))
