"""The order that `gpuledger queue` shows is the one in which the queue's own step releases."""

from hypothesis import given
from hypothesis import strategies as st

from gpuledger.model.pods.charge import Charge, Eviction
from gpuledger.queue.lanes.places import place_of
from tests.queue.world import World

POOL = 40
TEAMS = st.fixed_dictionaries(
    {
        "limit": st.sampled_from([5, 1000]),
        "guaranteed": st.integers(0, 5),
        "weight": st.integers(1, 3),
        "order": st.sampled_from(["FirstCome", "Priority", "FairShare"]),
    }
)
PODS = st.lists(
    st.fixed_dictionaries(
        {
            "gpus": st.sampled_from([1, 1, 2, 4]),
            "project": st.sampled_from(["a", "b", "c", "no-member"]),
            "user": st.sampled_from(["x", "y", "z"]),
            "priority": st.sampled_from([0, 0, 5]),
        }
    ),
    max_size=14,
)


def names(spots):
    return [spot.place.name for spot in spots]


def full_pool(teams, earlier=()):
    world = World()
    world.queue.advance(world.now)
    world.quota("main", POOL)
    for name, spec in teams.items():
        world.quota(name, pool="main", match={"project": name}, **{"limit": 1000} | spec)
    for index, options in enumerate(earlier):
        world.create(f"earlier-{index}", **options)
    world.settle()
    world.now += 3600
    world.queue.advance(world.now)
    for name in list(world.bodies)[::2] + [name for name in world.bodies if world.queue.entries[name].request.is_gated]:
        if name in world.bodies:
            world.delete(name)
    world.create("filler", POOL - world.standing("main").used or 1, project="filler", gates=())
    return world


@given(st.fixed_dictionaries(dict.fromkeys("abc", TEAMS)), PODS, PODS)
def test_a_pool_that_grows_releases_in_the_order_that_was_foretold(teams, earlier, waiting):
    world = full_pool(teams, earlier)
    for index, options in enumerate(waiting):
        world.create(f"pod-{index}", **options)
    # The forecast leaves out the reservations that would only begin once a team's own limit had filled up.
    if any(teams.get(each["project"], {}).get("limit") == 5 and each["gpus"] > 1 for each in waiting):
        for name, spec in teams.items():
            world.quota(name, pool="main", match={"project": name}, **spec | {"limit": 1000})
    assert world.settle() == []
    foretold = world.explain().line_up()
    assert sorted(names(foretold)) == sorted(f"pod-{index}" for index in range(len(waiting)))

    world.quota("main", 1000)
    for spot in (each for each in foretold if not each.passed_over):
        assert world.step() == spot.place.name
        room = world.queue.balance(world.queue.entries[spot.place.id].team)
        assert spot.claim == ("guarantee" if room.used <= room.limit else "loan")
    assert world.step() is None


@given(PODS, PODS)
def test_a_fair_quota_outside_any_pool_does_too(earlier, waiting):
    world = World()
    world.quota("fair", 1000, order="FairShare")
    for index, options in enumerate(earlier):
        world.create(f"earlier-{index}", **options)
    world.settle()
    world.create("filler", 1000, gates=())
    for index, options in enumerate(waiting):
        world.create(f"pod-{index}", **options)
    assert world.settle() == []
    foretold = names(world.explain().line_up())
    world.quota("fair", 2000, order="FairShare")
    assert world.settle() == foretold


@given(PODS)
def test_plain_quotas_keep_the_order_of_priority_and_age(waiting):
    world = World()
    world.quota("all", 0)
    for index, options in enumerate(waiting):
        world.create(f"pod-{index}", **options)
    places = sorted(place_of(entry.request) for entry in world.queue.entries.values())
    assert world.explain().line_up() == [(place, None, False) for place in places]


def test_a_group_goes_together_and_is_a_loan_if_any_of_it_is():
    world = full_pool({"a": {"guaranteed": 3}, "b": {}})
    world.create("first", 2, group=("g", 2), project="a")
    world.create("other-team", project="b")
    world.create("second", 2, group=("g", 2), project="a")
    world.create("small", project="a")
    assert world.settle() == []
    foretold = world.explain().line_up()
    assert [(spot.place.name, spot.claim) for spot in foretold] == [
        ("small", "guarantee"),
        ("first", "loan"),
        ("second", "loan"),
        ("other-team", "loan"),
    ]
    world.quota("main", 1000)
    assert world.settle() == names(foretold)


def test_the_pod_for_which_free_gpus_are_kept_is_first():
    world = full_pool({"a": {"guaranteed": 4}})
    world.create("holder", 2, project="a", gates=())
    world.create("large", 4, project="a")
    world.create("small", project="a")
    world.now += 600
    world.quota("main", POOL + 3)
    assert world.settle() == []
    assert names(world.explain().line_up()) == ["large", "small"]


def test_a_pod_behind_a_reservation_in_its_own_quota_does_not_have_the_pools_turn():
    world = full_pool({"a": {"limit": 4, "weight": 100}})
    world.create("holder", 1, project="a", gates=())
    world.create("large", 4, project="a")
    world.create("small", project="a")
    world.create("other-team", project="b")
    world.now += 600
    assert world.settle() == []
    assert names(world.explain().line_up()) == ["other-team", "large", "small"]
    world.quota("main", 1000)
    assert world.settle() == ["other-team"]


def test_a_pod_that_the_pool_reclaims_for_goes_before_an_older_guarantee():
    world = full_pool({"a": {"guaranteed": 1}, "b": {"guaranteed": 1}})
    world.create("older", project="a")
    world.create("reclaiming", project="b")
    world.quota("main", POOL, reclaim={"after": "1m"})
    (victim,) = world.running()
    intent = Eviction("Reclaimed", world.now, "main", "", for_pod="reclaiming")
    world.change(victim, charge=Charge("other", eviction=intent))
    world.restart()
    assert names(world.explain().line_up()) == ["reclaiming", "older"]
    world.quota("main", 1000, reclaim={"after": "1m"})
    assert world.settle() == ["reclaiming", "older"]
