"""Which price a machine pays, and what the commands say about it."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pytest import approx

from gpuledger.answers.cost.prices import machine_kinds
from gpuledger.ledger.imports.price_keys import Key
from gpuledger.ledger.imports.price_rules import keys_taken
from gpuledger.ledger.imports.price_store import store_prices
from tests.answers.history import hour, hours
from tests.prices.machines import CASES, NO_GPU, google, gpus, occupy, p5

HEADER = "instance_type,region,capacity_type,price_per_hour,valid_from,zone,gpu_model,gpus\n"


@pytest.fixture
def load(gpuledger, tmp_path):
    def run(text, *flags):
        (tmp_path / "prices.csv").write_text(text)
        done = gpuledger("prices", "import", tmp_path / "prices.csv", *flags)
        assert done.code == 0, done.err
        return done.err

    return run


def test_the_catalogs_and_the_spot_history_price_each_machine(history, gpuledger):
    occupy(
        history,
        until=2,
        a=p5("us-east-1a", "use1-az1"),
        b=p5("us-east-1b", "use1-az2"),
        no_id=p5("us-east-1b"),
        on_demand=p5("us-east-1c", capacity_type="on-demand"),
        reserved=p5("us-east-1a", capacity_type="reserved"),
        bare=google("n1-standard-8", **NO_GPU),
        sliced=google("n1-standard-8", **gpus("T4", 4, replicas=3)),
        unlisted=google("n1-standard-8", **gpus("P100", 1)),
        no_plugin=google("n1-standard-8", **gpus("T4", 0)),
        a2=google("a2-highgpu-2g", capacity_type="spot", **gpus("A100", 2)),
        azure={"instance_type": "Standard_NC4as_T4_v3", "region": "eastus", "zone": "eastus-2"},
    )
    said = [gpuledger("prices", "import", CASES / f"{cloud}.csv") for cloud in ("aws", "gcp", "azure")]
    assert [done.code for done in said] == [0, 0, 0]
    assert "describe-spot-price-history" in said[0].err
    assert "reserved" in said[0].err
    hourly = {"a": 3.29, "b": 6.6, "on_demand": 55.04, "bare": 0.38, "sliced": 1.78, "a2": 3.25, "azure": 0.53}
    hourly["no_id"] = (3.29 + 6.6) / 2
    costs = {name: approx(2 * price) for name, price in hourly.items()}
    costs |= dict.fromkeys(("reserved", "unlisted", "no_plugin"))
    assert history.costs() == costs
    assert gpuledger("prices", "import", CASES / "spot-history.json").code == 0
    assert history.costs() == costs | {"a": approx(3.29 + 4), "no_id": approx(13.2)}


def test_missing_tells_gpus_and_spot_zones_apart_and_its_file_prices_them_all(history, gpuledger, load):
    occupy(
        history,
        bare=google("n1-standard-8", **NO_GPU),
        t4=google("n1-standard-8", **gpus("T4", 1)),
        t4s=google("n1-standard-8", **gpus("T4", 4)),
        t4s_too=google("n1-standard-8", zone="us-central1-b", **gpus("T4", 4)),
        on_demand=p5("us-east-1a", capacity_type="on-demand"),
        a=p5("us-east-1a"),
        b=p5("us-east-1b"),
    )
    missing = gpuledger("prices", "missing").out
    assert missing == HEADER + (
        "n1-standard-8,us-central1,on-demand,,,,,0\n"
        "n1-standard-8,us-central1,on-demand,,,,T4,1\n"
        "n1-standard-8,us-central1,on-demand,,,,T4,4\n"
        "p5.48xlarge,us-east-1,on-demand,,,,,\n"
        "p5.48xlarge,us-east-1,spot,,,us-east-1a,,\n"
        "p5.48xlarge,us-east-1,spot,,,us-east-1b,,\n"
    )
    load("\n".join(row.replace(",,", f",{price},", 1) for price, row in enumerate(missing.splitlines())))
    costs = {"bare": 1, "t4": 2, "t4s": 3, "t4s_too": 3, "on_demand": 4, "a": 5, "b": 6}
    assert (history.costs(), gpuledger("prices", "missing").csv) == (costs, [])
    listed = gpuledger("prices", "list", "-o", "csv").out
    load(HEADER + "rack,,,1", "--replace")
    assert set(history.costs().values()) == {None}
    load(listed, "--replace")
    assert (history.costs(), gpuledger("prices", "list", "-o", "csv").out) == (costs, listed)


def test_an_import_says_what_it_cannot_affect(history, load):
    occupy(history, a=p5("us-east-1a", "use1-az1"), b=p5("us-east-1b", "use1-az2"))
    assert load(HEADER + "p5.48xlarge,,spot,3,,us-east-1a\np5.48xlarge,,spot,9") == ""
    assert "cannot affect" not in load(HEADER + "p5.48xlarge,eu-west-1,spot,7\np5.48xlarge,,on-demand,50")
    said = load(HEADER + "p5.48xlarge,us-east-1,spot,2")
    assert "(us-east-1, spot) cannot affect the machines of a more exact row: p5.48xlarge (us-east-1a, spot)." in said
    assert history.costs() == {"a": 3, "b": 2}
    load(HEADER + "rack,,,1,2025-02-01")
    assert "still holds from 2025-02-01" in load(HEADER + "rack,,,2")


def test_the_split_is_stored_and_every_cost_follows_it(history, gpuledger):
    history.price(1)
    history.node("n", 0, 1)
    history.task("a", "n", 0, 1)
    assert (gpuledger("prices", "split").out, history.costs()) == ("gpu\n", {"a": 1})
    assert "past" in gpuledger("prices", "split", "weights").err
    assert gpuledger("prices", "split", "cards").code == 2
    assert (gpuledger("prices", "split").out, history.costs()) == ("weights\n", {"a": approx(0.71, abs=0.001)})
    assert history.sql("SELECT split FROM gpuledger.cost_settings") == [("weights",)]


def test_the_currency_is_named_once_for_all_prices(history, gpuledger):
    assert [gpuledger("prices", "currency", *code).out for code in ((), ("eur ",), ())] == ["USD\n", "EUR\n", "EUR\n"]
    assert "three letters" in gpuledger("prices", "currency", "€").err
    assert history.sql("SELECT currency FROM gpuledger.cost_settings") == [("EUR",)]


def _any_or(*values):
    return st.sampled_from([None, None, *values])


_KEYS = st.builds(
    Key,
    st.just("p5.48xlarge"),
    _any_or("us-east-1", "us-east-1", "eu-west-1"),
    _any_or("spot", "on-demand"),
    _any_or("us-east-1a", "use1-az1", "us-east-1b"),
    _any_or("H100", "H100", "T4"),
    _any_or(8, 8, 0),
    st.sampled_from(["import", "sync"]),
)
_PRICES = st.dictionaries(st.tuples(_KEYS, st.none() | st.integers(-2, 12)), st.integers(1, 999), max_size=14)


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(_PRICES, st.integers(0, 5), st.integers(6, 12))
def test_the_cost_query_and_the_commands_agree_on_the_price_of_every_hour(history, prices, since, until):
    if not history.ask(machine_kinds):
        history.node("changes", 1, **p5("us-east-1a", "use1-az1", "on-demand"))
        history.node("changes", 1, 10, seen=4, **p5("us-east-1a", "use1-az1"))
        history.node("brief", 7, 9, **p5("us-east-1a", "use1-az1"))
    history.sql("DELETE FROM gpuledger.price_keys")
    with history.database.transaction() as connection:
        store_prices(connection, [key.at(price, at if at is None else hour(at)) for (key, at), price in prices.items()])
    on_demand, spot = history.ask(machine_kinds)

    def price_at(kind, moment):
        begun = {(key, -99 if at is None else at): price for (key, at), price in prices.items()}
        begun = {(key, at): price for (key, at), price in begun.items() if at <= moment}
        winners = keys_taken([kind], {key for key, _ in begun})[kind]
        return max((at, price) for (key, at), price in begun.items() if key == winners[0])[1] if winners else 0

    lives = {"main/changes/1": range(1, 10), "main/brief/7": range(7, 9)}
    found = history.sql(
        "SELECT machine_id, cost FROM gpuledger.costs_between(:since, :until)", **hours(since, until)._asdict()
    )
    assert {life: cost for life, cost in found if cost} == {
        life: approx(cost)
        for life, span in lives.items()
        if (cost := sum(price_at(on_demand if at < 4 else spot, at) for at in span if since <= at < until))
    }
