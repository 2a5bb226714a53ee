"""What one ended pod costs the queue, among 30 quotas and 500 pods and among ten times as many."""

import time
from functools import partial
from random import Random

from benchmarks.results import in_turns
from benchmarks.states import releases, request, state_of, with_nodes
from gpuledger.model.pods.constraints import Constraints
from gpuledger.model.pods.footprint import Footprint
from tests.support.builders import quota

FLAT = 2
ENDINGS = 500
MIXED = (1, 1, 1, 2, 4, 8)


def _cluster_gpus(count):
    """Six for each team, in whole nodes."""
    return 6 * count // 8 * 8


def _caps(count, **rules):
    return [quota(f"team-{i}", 8, match={"project": f"team-{i}"}, **rules) for i in range(count)]


def _under_a_cap(count):
    return [quota("all", 8 * count, perUserLimit=8), *_caps(count)]


def _caps_on_nodes(count):
    return [quota("main", _cluster_gpus(count), nodes="Fixed"), *_caps(count)]


def _fair_share(count):
    return [quota("main", _cluster_gpus(count), order="FairShare")]


def _pool(count, departments=0, **rules):
    """Two thirds of it are guaranteed to teams, and five sixths to departments."""
    gpus = _cluster_gpus(count)
    above = [quota(f"dept-{i}", gpus, pool="main", guaranteed=count * 5 // departments) for i in range(departments)]
    pools = [each["metadata"]["name"] for each in above] or ["main"]
    teams = (
        quota(f"team-{i}", 16, match={"project": f"team-{i}"}, pool=pools[i % len(pools)], guaranteed=4)
        for i in range(count)
    )
    return [quota("main", gpus, **rules), *above, *teams]


def _pool_and_model(count):
    return [*_pool(count, nodes="Fixed"), quota("a100", _cluster_gpus(count), match={"gpuModel": "A100"})]


CASES = {
    "pods of 1 GPU": (_caps, (1,)),
    "mixed sizes": (_caps, MIXED),
    "mixed sizes under one cap with allowances": (_under_a_cap, MIXED),
    "mixed sizes under caps, on fixed nodes": (_caps_on_nodes, MIXED),
    "mixed sizes in one pool": (_pool, MIXED),
    "the same on fixed nodes": (partial(_pool, nodes="Fixed"), MIXED),
    "the same on fixed nodes, in 5 departments": (partial(_pool, departments=5, nodes="Fixed"), MIXED),
    "mixed sizes in a pool, beside a quota on its model": (_pool_and_model, MIXED),
    "mixed sizes in a pool, with FairShare in each team": (partial(_pool, nodes="Fixed", order="FairShare"), MIXED),
    "mixed sizes under caps, with FairShare in each": (partial(_caps, order="FairShare"), MIXED),
    "mixed sizes under one FairShare quota, with three users a team": (_fair_share, MIXED),
}


def decisions(results):
    for name, case in CASES.items():
        small, large = in_turns(partial(ending_ms, *case, 30), partial(ending_ms, *case, 300))
        results.ratio(f"A decision among 300 quotas, to 30: {name}", large, small, "ms", at_most=FLAT)


def ending_ms(quotas, sizes, count):
    """The mean: a holder's removal, the releases that follow, and a new pod of its team at the back of the line."""
    random, pods = Random(0), count * 50 // 3

    footprints = {  # No two teams ask for the same memory.
        f"team-{i}": Footprint((("cpu", 4000), ("memory", 2**34 + i * 2**20), ("pods", 1)), Constraints())
        for i in range(count)
    }

    def new(index, project):
        user = f"{project}-{random.randrange(3)}"
        return request(index, project=project, user=user, footprint=footprints[project])._replace(
            gpus=random.choice(sizes)
        )

    state = state_of(quotas(count), (new(index, f"team-{index % count}") for index in range(pods)))
    if (top := state.quotas.get("main")) and top.nodes:
        with_nodes(state, top.limit.amount // 8)
    holders, started_at = releases(state), time.thread_time()
    for index in range(pods, pods + ENDINGS):
        ended = holders.pop(random.randrange(len(holders)))
        state.remove(ended.id)
        state.put(new(index, ended.project))
        holders += releases(state)
    return 1000 * (time.thread_time() - started_at) / ENDINGS
