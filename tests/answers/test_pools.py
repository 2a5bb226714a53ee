"""What `queue`, `why`, the site and the metrics say of pools, budgets and evictions."""

import pytest

from gpuledger.answers.live import queue as live
from gpuledger.answers.live.cluster import LiveCluster
from gpuledger.answers.live.why import why
from gpuledger.kube.api import QUOTAS
from gpuledger.model import names
from gpuledger.model.requests import request_of
from gpuledger.model.values import rfc3339
from gpuledger.sandbox import lifecycle
from tests.queue.world import READER, World
from tests.support.builders import node, pod, quota
from tests.support.queue import wait_queued
from tests.support.waiting import eventually
from tests.web.visiting import serving

RECLAIM = {"reclaim": {"after": "10m"}}
HELD = {"schedulingGates": [{"name": names.GATE}]}


def member(name, guaranteed, **spec):
    return {"pool": "main", "guaranteed": guaranteed, "match": {"project": name}, **spec}


def lent_out(pool=RECLAIM, a=(), lent=8):
    """A pool of 8 on one node. Teams a and b have 4 each, and b holds them all."""
    world = World()
    world.queue.advance(world.now)
    world.node("n1")
    world.quota("main", 8, **pool)
    world.quota("a", 8, **member("a", 4, **dict(a)))
    world.quota("b", 8, **member("b", 4))
    for index in range(lent):
        world.create(f"b-{index}", project="b")
    for name in world.settle():
        world.edit(name, spec={"nodeName": "n1"})
    return world


def snapshot(world, **conditions):
    world.queue.advance(world.now)
    return LiveCluster(world.queue, {name: READER.read(body) for name, body in world.bodies.items()}, conditions)


def why_in(cluster, body):
    return why(cluster, live.queue(cluster).waiting, body, None)


def explain(world, name, **conditions):
    return why_in(snapshot(world, **conditions), world.bodies[name])


def test_a_pod_within_its_guarantee_is_told_when_reclaim_starts_and_then_it_does():
    world = lent_out()
    world.create("mine", 2, project="a")
    outlook = explain(world, "mine").outlook
    assert (outlook.claim, outlook.loan_warning) == ("guarantee", None)
    assert outlook.reclaim.startswith("Reclaim starts in 9m59s")

    world.now = outlook.reclaim_at.timestamp()
    assert world.queue.step(world.now - 1) is None
    assert explain(world, "mine").outlook.reclaim.startswith("Reclaim is due. ")
    victim, _ = world.queue.step(world.now).requests
    assert "giving back 2 GPUs" in explain(world, "mine").outlook.reclaim
    assert explain(world, victim.name).outlook.sentences() == [
        'gpuledger is evicting it (Reclaimed). Its GPUs were lent, and team "a" needs its guarantee in pool "main".'
    ]


def test_it_is_also_told_that_young_borrowers_are_spared():
    world = lent_out({"reclaim": {"after": "10m", "minRuntime": "30m"}})
    world.create("mine", 2, project="a")
    assert explain(world, "mine").outlook.reclaim.endswith("have run for less than 30m are spared.")


def test_a_pod_that_accepts_two_models_is_next_in_each_pool_for_its_team_there():
    world = World()
    for model, machine, guaranteed in (("H100", "p5.48xlarge", 0), ("A100", "p4d.24xlarge", 4)):
        world.node(model, machine)
        world.quota(model, 8, match={"gpuModel": model})
        world.team(f"a-{model}", guaranteed, pool=model, match={"project": "a", "gpuModel": model})
    world.create("mine", 2, project="a")
    turns = {use.quota: (use.turn.team, use.turn.claim) for use in live.queue(snapshot(world)).quotas if use.turn}
    assert turns == {"H100": ("a-H100", "loan"), "A100": ("a-A100", "guarantee")}


@pytest.mark.parametrize(
    ("pool", "conditions", "options", "expected"),
    [
        ({}, {}, {}, "has no `reclaim`"),
        (RECLAIM, {"CannotEvict": ""}, {}, "no right to evict"),
        (RECLAIM, {}, {"nodeSelector": {"no": "such-node"}}, "would free no node for it"),
    ],
)
def test_or_why_it_will_not(pool, conditions, options, expected):
    world = lent_out(pool)
    world.create("mine", 2, project="a", **options)
    world.now += 3600
    assert expected in explain(world, "mine", main=conditions).outlook.reclaim


def test_a_dry_run_is_told_before_any_eviction_is_due():
    world = lent_out()
    world.create("mine", project="a")
    outlook = why_in(snapshot(world)._replace(eviction="dry-run"), world.bodies["mine"]).outlook
    assert "Nothing is evicted for it, since the operator runs with `--eviction dry-run`" in outlook.reclaim


def test_a_team_that_backs_off_is_told_for_how_long():
    world = lent_out()
    world.create("mine", project="a")
    saved = world.save()
    saved["main"]["saved"]["backoffs"] = [{"name": "a", "until": rfc3339(world.now + 90)}]
    world.restart(saved)
    assert "The back-off ends in 1m30s" in explain(world, "mine").outlook.reclaim


def test_no_reclaim_is_promised_where_the_pool_has_room_or_the_pods_own_limit_holds_it():
    world = lent_out(a={"perUserLimit": 1}, lent=7)
    world.create("first", project="a", user="x")
    world.create("second", project="a", user="x")
    world.create("third", project="a", user="y")
    reclaims = {name: explain(world, name).outlook.reclaim for name in ("first", "second", "third")}
    assert [name for name, text in reclaims.items() if text] == ["third"]


def test_a_borrower_is_warned_only_where_it_can_be_evicted():
    world = lent_out()
    world.create("fits", 4, project="a")
    world.create("behind", project="a")
    world.create("stranger", project="c")
    for name in ("b-0", "behind", "stranger"):
        outlook = explain(world, name).outlook
        assert (outlook.claim, "may be evicted" in outlook.loan_warning) == ("loan", True)
    assert explain(world, "stranger").outlook.team == "project/c"

    world.quota("main", 8)
    for name in ("b-0", "behind", "stranger"):
        outlook = explain(world, name).outlook
        assert (outlook.loan_warning, "a loan lasts until the pod ends" in outlook.share) == (None, True)


def test_an_unevictable_pod_is_no_loan_and_the_next_is_told_how_to_borrow():
    world = lent_out(lent=0)
    for name in ("kept", "one-more"):
        world.create(name, 3, project="a", labels={names.EVICTABLE: "false"})
    world.create("ordinary", 2, project="a")
    assert world.settle() == ["kept", "ordinary"]
    kept, waiting = explain(world, "kept").outlook, explain(world, "one-more")
    assert (kept.claim, kept.loan_warning, "never reclaimed" in kept.share) == ("guarantee", None, True)
    assert (waiting.waiter.reason, waiting.outlook.loan_warning) == ("unevictable-limit", None)
    assert "without that setting" in waiting.waiter.advice


def test_free_gpus_that_are_kept_name_their_pod_and_a_crowded_out_pod_goes_last():
    world = lent_out(lent=6)
    world.create("large", 7, project="c")
    world.create("small", project="b")
    world.create("mine", 3, project="a")
    assert world.settle() == []
    found = live.queue(snapshot(world))
    assert [(each.position, each.pod_name, each.claim, each.reason, each.kept_for) for each in found.waiting] == [
        (1, "mine", "guarantee", "full", None),
        (2, "small", "loan", "guarantee", "team/mine"),
        (3, "large", "loan", "crowded-out", None),
    ]
    assert "cannot start beside the guarantees" in found.waiting[2].advice
    pool, *members = found.quotas
    assert (pool.turn.pod_name, pool.turn.kept, pool.teams) == ("mine", True, [("a", 4, 0, 0, 1), ("b", 4, 6, 2, 1)])
    assert [(each.quota, each.pool, each.borrowed_gpus) for each in members] == [("a", "main", 0), ("b", "main", 2)]


def test_a_team_whose_eviction_was_refused_is_told_what_to_do():
    world = lent_out(lent=6)
    world.queue.note_refusal(request_of(READER.read(world.bodies["b-0"])), world.now + 30)
    world.create("more", project="b")
    waiter = explain(world, "more").waiter
    assert (waiter.reason, "PodDisruptionBudget" in waiter.advice) == ("eviction-refused", True)


def test_time_outs_are_those_of_the_release_for_as_long_as_the_quota_has_any():
    idle = {"belowPercent": 5, "for": "2h"}
    world = lent_out(a={"timeouts": {"start": "30m", "run": "12h", "idle": idle}}, lent=0)
    world.create("mine", project="a")

    def timeouts(**conditions):
        found = explain(world, "mine", **conditions).outlook.quota_timeouts
        return {
            each.rule: (each.seconds, each.expires_at and each.expires_at.timestamp() - world.now) for each in found
        }

    assert timeouts() == {"start": (1800, None), "run": (43200, None), "idle": (7200, None)}
    world.settle()
    world.now += 100
    assert timeouts()["start"] == (1800, 1700)
    running = {"name": "main", "state": {"running": {"startedAt": rfc3339(world.now)}}}
    world.edit("mine", spec={"nodeName": "n1"}, status={"phase": "Running", "containerStatuses": [running]})
    world.quota("a", 8, **member("a", 4, timeouts={"run": "12m"}))
    assert timeouts() == {"run": (43200, 43200)}
    assert "nothing is evicted" in explain(world, "mine", a={"CannotEvict": ""}).outlook.quota_timeouts[0].message
    world.quota("a", 8, **member("a", 4))
    assert timeouts() == {}


@pytest.fixture
def ask(gpuledger, plane, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
    return gpuledger


def test_the_saved_status_sets_the_order_and_the_budget_with_no_operator(cluster, plane, ask):
    cluster.create(node("n1"), quota("main", 1), pod("holder", project="c", nodeName="n1"))
    cluster.create(quota("a", 8, **member("a", 0, order="FairShare")), quota("b", 8, **member("b", 0)))
    cluster.create(quota("poor", 8, match={"project": "poor"}, budget={"gpuHours": 100}))
    waiting = {"a-1": ("a", "heavy"), "a-2": ("a", "light"), "b-1": ("b", "x"), "poor-1": ("poor", "x")}
    cluster.create(*(pod(name, project=project, user=user, **HELD) for name, (project, user) in waiting.items()))

    def order(*flags):
        return [(row["position"], row["pod_name"]) for row in ask("queue", "-o", "csv", *flags).csv]

    assert order() == [("1", "a-1"), ("2", "b-1"), ("3", "poor-1"), ("4", "a-2")]
    for name, status in {
        "main": {"saved": {"teams": [{"name": "a", "gpus": 0.5}]}},
        "a": {"saved": {"users": [{"name": "heavy", "gpus": 3}]}},
        "poor": {"budgetUsedGpuHours": 100.25},
    }.items():
        cluster.api.patch(f"{QUOTAS}/{name}/status", {"status": status})
    assert order() == [("1", "b-1"), ("2", "a-2"), ("3", "a-1"), ("1", "poor-1")]
    assert order("--quota", "a") == [("2", "a-2"), ("3", "a-1")]

    turn, spent = f"Next in pool main: {cluster.namespace}/b-1 of team b, as a loan.", "100.2/100 a month, spent"
    assert all(part in ask("queue").out for part in (turn, spent, "budget: The budget is spent"))
    assert "has used 100.2 of 100 GPU-hours this month" in ask("why", "poor-1").out
    (row,) = ask("why", "a-1", "-o", "csv").csv
    assert row["ahead"] == f"{cluster.namespace}/b-1; {cluster.namespace}/a-2"
    assert list(row)[14:21] == ["message", "queued", "blockers", "holders", "ahead", "timeouts", "pool"]

    with serving(KUBECONFIG=str(plane.kubeconfig)) as site:
        page, of_a = site.page(), site.page(quota="a")
    assert page.texts("article/h3") == ["main pool", "a in main", "b in main", "poor"]
    assert "Next: b-1 of b, as a loan. Lent: 1 to project/c." in " ".join(page.texts("article/p"))
    assert "100.2 of 100 GPU-hours this month spent" in page.texts("article/p")
    assert [(row["Place"], row["Team"], row["Why"][:15]) for row in of_a.table("queue")] == [
        ("2", "a", "loan quota full"),
        ("3", "a", "loan quota full"),
    ]


def test_a_reclaim_from_the_warning_to_the_record(cluster, history, database_url, ask, request):
    cluster.create(node("n1"), quota("main", 2, reclaim={"after": "1s"}), quota("a", 2, **member("a", 2)))
    operator = cluster.start_operator(database_url=database_url)
    cluster.create(pod("borrower", 2, project="b", user="user-b"))
    borrower = lifecycle.pull(cluster.api, cluster.wait_bound("borrower"), "ImagePullBackOff")
    assert "may be evicted" in ask("why", "borrower").out
    eventually(lambda: operator.metric("gpuledger_quota_not_starting_gpus", quota="main"), 2)
    assert [operator.metric("gpuledger_quota_borrowed_gpus", quota=name) for name in ("main", "a")] == [2, 0]

    cluster.create(pod("owner", 2, project="a"))
    wait_queued(cluster, "owner")
    eventually(lambda: operator.metric("gpuledger_quota_condition", quota="main", condition="CannotEvict"), 1)
    assert "no right to evict" in ask("why", "owner", "-o", "json").json["reclaim"]
    assert ask("queue", "-o", "json").json["evicted"] == []

    request.getfixturevalue("may_evict")

    def evicted(*flags):
        found = ask("queue", "-o", "json", *flags).json["evicted"]
        return [(each["pod_name"], each["reason"], each["stopping"]) for each in found]

    eventually(lambda: evicted("--database-url="), [("borrower", "Reclaimed", True)], interval=0.3)
    lifecycle.confirm_deletion(cluster.api, borrower)
    eventually(evicted, [("borrower", "Reclaimed", False)], interval=0.3)
    assert (evicted("--database-url="), evicted("--user", "user-a"), evicted("--quota", "a")) == ([], [], [])
    assert evicted("--user", "user-b", "--quota", "main") == evicted()
    assert "Evicted in the last 24 hours" in ask("queue").out
    gone = ask("why", "borrower")
    assert (gone.code, 'team "a" needs its guarantee' in gone.err) == (1, True)
