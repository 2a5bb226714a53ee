"""Histories that mix everything, for the comparison in conftest.py."""

import os

from hypothesis import given, settings
from hypothesis import strategies as st

from gpuledger.model.controllers import Controller
from tests.queue.test_pool_properties import EVERYTHING, MEMBERS, NODES, apply, world_of

LIMITS = st.integers(2, 10)
OTHERS = st.lists(
    st.fixed_dictionaries(
        {"limit": LIMITS, "match": st.sampled_from([{}, {"project": "a"}, {"project": "d"}, {"domain": "x"}])},
        optional={
            "perUserLimit": LIMITS,
            "perProjectLimit": LIMITS,
            "order": st.sampled_from(["Priority", "FairShare"]),
            "budget": st.just({"gpuHours": 1}),
            "timeouts": st.just({"run": "8m"}),
        },
    ),
    max_size=3,
)
POOLS = st.sampled_from([None, None, {}, {"match": {"domain": "x"}}])


@settings(max_examples=int(os.environ.get("HISTORIES", 100)))
@given(MEMBERS, NODES, POOLS, OTHERS, EVERYTHING)
def test_the_new_step_does_what_the_old_one_did(members, nodes, pool, others, history):
    world = world_of(members, nodes, **pool or {})
    if pool is None:
        world.delete_quota("main")
    for index, spec in enumerate(others):
        world.quota(f"other-{index}", **spec)
    add = world.add
    for kind, project, gpus, pick in history:
        service = {"kind": "service", "controller": Controller("Deployment", project)} if pick % 7 == 0 else {}
        fields = {"domain": "xy"[pick // 2 % 2], **service}
        world.add = lambda *arguments, fields=fields, **options: add(*arguments, **options, **fields)
        apply(world, kind, project, gpus, pick)
