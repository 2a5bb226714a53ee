"""What each team was guaranteed, used, lent, borrowed and was owed, and who pays for guarantees that lay idle."""

from collections import defaultdict

from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from gpuledger.answers.cost.lending import Change, Hours, Promise, lending
from tests.answers.test_chargeback import MARCH, P5, columns, member, work

FIGURES = [f"{name}_gpu_hours" for name in ("guaranteed", "used", "lent", "borrowed", "owed")]
TREE = {
    "top": Promise(None, 16),
    **{name: Promise("top", 8, 8) for name in ("research", "product")},
    **{name: Promise("research", 4, 4) for name in ("vision", "speech")},
    "ads": Promise("product", 8, 8),
}


def hours_of(promises, *tasks, length=1):
    """A task is its team, its GPUs, whether it holds them, and by default the whole time."""
    changes = []
    for name, gpus, is_held, *ends in tasks:
        team, (since, until) = (name, promises[name].pool), ends or (0, length)
        changes += [Change(3600 * since, team, gpus, is_held), Change(3600 * until, team, -gpus, is_held)]
    return {name: hours for name, _, hours in lending([(0, promises), (3600 * length, {})], changes)}


def test_a_guarantee_is_lent_to_siblings_first():
    def lent(vision):
        return {name: hours.lent for name, hours in hours_of(TREE, ("vision", vision, True)).items() if hours.lent}

    assert lent(6) == {"speech": 2}
    assert lent(11) == {"speech": 4, "product": 3, "ads": 3}


def test_what_is_promised_to_nobody_is_lent_first_and_a_lending_limit_holds():
    pool = {"top": Promise(None, 12), "a": Promise("top", 4, 1), "b": Promise("top", 4, 4), "c": Promise("top", 2, 2)}
    assert {hours.lent for hours in hours_of(pool, ("c", 4, True)).values()} == {0}
    found = hours_of(pool, ("c", 9, True))
    assert (found["a"].lent, found["a"].unused, found["b"].lent, found["c"].borrowed) == (1, 3, 4, 7)


def test_only_a_task_that_fits_in_the_guarantee_is_owed():
    assert hours_of(TREE, ("vision", 2, True), ("vision", 4, False))["vision"].owed == 0
    found = hours_of(TREE, ("vision", 2, True), *[("vision", 1, False)] * 3)
    assert (found["vision"].owed, found["vision"].unused, found["research"].owed) == (2, 0, 3)


_tasks = st.tuples(
    st.sampled_from(["vision", "speech", "ads"]), st.integers(1, 3), st.booleans(), st.integers(0, 5), st.integers(0, 5)
)


@given(st.lists(_tasks.map(lambda task: (*task[:3], *sorted(task[3:]))), max_size=5))
def test_hours_add_up_to_the_period_and_what_is_borrowed_is_lent(tasks):
    whole, hourly = hours_of(TREE, *tasks, length=5), defaultdict(list)
    for at in range(5):
        for name, hours in hours_of(TREE, *(task[:3] for task in tasks if task[3] <= at < task[4])).items():
            hourly[name].append(hours)
    assert whole == {name: approx(Hours.of(each)) for name, each in hourly.items()}
    for level in (("research", "product"), ("vision", "speech", "ads")):
        total = Hours.of(map(whole.get, level))
        assert total.lent == approx(total.borrowed)


def lent_out(history):
    history.price(8, "p5.48xlarge")
    history.node("n", 0, 10, **P5)
    history.quota("main", 0, {"limit": 8})
    for name, gpus in (("vision", 2), ("speech", 4), ("asleep", 2)):
        history.quota(name, 0, member(name, gpus))
        history.quota(name, 10, None)
    work(history, "a", 0, 5, 8, "vision", "main", "vision", username="user-a")
    work(history, "b", 5, 10, 1, "speech", "main", "speech", created_at=3, username="user-b")


def test_the_table_of_guarantees(history, gpuledger):
    lent_out(history)
    history.task(
        "own", None, 0, 2, project="speech", quotas=("main", "speech"), wait_reason="user-limit", wait_version=1
    )
    assert columns(gpuledger("report", *MARCH, "--guarantees", "-o", "json").json, "pool", "team", *FIGURES) == [
        ("main", "asleep", 20, 0, 10, 0, 0),
        ("main", "speech", 40, 5, 20, 0, 2),
        ("main", "vision", 20, 40, 0, 30, 0),
    ]
    assert "main asleep 20.00 0.00 10.00" in " ".join(
        gpuledger("report", *MARCH, "--guarantees", "--project=asleep").out.split()
    )
    assert "No team was in a pool" in gpuledger("report", "--month=2024-01", "--guarantees").err
    assert "Leave out --by" in gpuledger("report", "--guarantees", "--by=user").err


def test_idle_cost_goes_to_the_guarantees_that_lay_unused_and_no_further(history, gpuledger):
    lent_out(history)
    history.node("nobodys", 0, 1, **P5)
    asked = ("report", *MARCH, "--idle=guarantee", "-o", "json")
    assert columns(gpuledger(*asked, "--by=team").json, "team", "cost", "idle_share") == [
        ("vision", 50, 10),
        ("speech", 20, 15),
        ("asleep", 10, 10),
        (None, 8, 0),
        (None, 88, 35),
    ]
    assert columns(gpuledger(*asked, "--user=user-b").json, "username", "cost") == [("user-b", 20), (None, 20)]
    assert gpuledger(*asked, "--project=asleep").json[-1]["cost"] == 10


def test_pools_nest_and_a_task_counts_under_the_model_that_it_ran_on(history, gpuledger):
    history.price(8, "p5.48xlarge")
    history.node("n", 0, 1, gpu_model="H100", **P5)
    names = []
    for model in ("a100", "h100"):
        specs = {
            model: {"limit": 8, "match": {"gpuModel": model}},
            f"research-{model}": {"pool": model, "limit": 8, "guaranteed": 6},
            f"vision-{model}": {
                "pool": f"research-{model}",
                "limit": 8,
                "guaranteed": 2,
                "match": {"project": "vision", "gpuModel": model},
            },
        }
        for name, spec in specs.items():
            history.quota(name, 0, spec)
            history.quota(name, 1, None)
        names += specs
    work(history, "either", 0, 1, 3, "vision", *names, requested_gpu_models=("A100", "H100"))
    work(history, "guest", 0, 1, 1, "guests", "h100")
    rows = gpuledger("report", *MARCH, "--by=pool,team", "--idle=guarantee", "-o", "json").json
    assert sorted(columns(rows[:3], "pool", "team", "cost")) == [
        ("h100", "project/guests", 1),
        ("h100", "research-h100", 3),
        ("research-h100", "vision-h100", 3),
    ]
    assert columns(gpuledger("report", *MARCH, "--guarantees", "-o", "json").json, "team", *FIGURES) == [
        ("research-a100", 6, 0, 0, 0, 0),
        ("vision-a100", 2, 0, 0, 0, 0),
        ("project/guests", 0, 1, 0, 1, 0),
        ("research-h100", 6, 3, 0, 0, 0),
        ("vision-h100", 2, 3, 0, 1, 0),
    ]
