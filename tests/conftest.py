"""Fixtures on a real control plane and Postgres. Each pytest worker starts its own, when first asked."""

import functools
import gc
import os

import pytest
import typer
from hypothesis import HealthCheck, is_hypothesis_test, settings
from hypothesis.internal.conjecture import providers

from gpuledger.bundled import MANIFESTS
from tests.support.cluster import Cluster
from tests.support.control_plane import ControlPlane
from tests.support.postgres import Postgres

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["GOGC"] = "400"  # kubectl and the API server spend memory to save CPU.

collect_ignore = ["e2e", "engines"]  # They need the namespaces that `make e2e` and `make engines` make.

SERVERS = {"plane", "postgres", "metrics"}
SLOW = (
    *("test_soak", "test_ledger_going_back", "test_api_server", "test_ledger_outages", "test_third_parties"),
    *("test_leadership", "test_stale_views", "faults"),
    *("sandbox", "upgrade", "install", "controller", "web", "planning", "queue", "answers"),
)
"""The files and folders that go first, so that no worker is left alone with a long one at the end."""

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
# Hypothesis also draws the literals of whichever modules are loaded, so the order of tests would change the examples.
assert providers._get_local_constants
providers._get_local_constants = lambda: providers._local_constants

typer.main.get_command = functools.cache(typer.main.get_command)  # Or half of each command's time goes to this.
gc.set_threshold(50_000)  # By default, collecting takes a tenth of a worker's time.


@pytest.fixture(scope="session")
def postgres():
    """A test may stop, kill or freeze it: `database_url` brings it back."""
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def plane():
    """With the manifests installed. A test that changes those must put them back."""
    with ControlPlane() as control_plane:
        control_plane.install_manifests()
        yield control_plane


def _database_url(postgres, request):
    """A new, empty database. For the fixtures that would migrate it, it already has the schema."""
    will_migrate = request.scope == "function" and {"history", "ledger"} & set(request.fixturenames)
    url = postgres.create_ledger() if will_migrate else postgres.create_database()
    yield url
    postgres.restore()
    postgres.drop_database(url)


def _cluster(plane):
    """See `Cluster`. A test's `cluster` leaves alone what its `module_cluster` made earlier."""
    with Cluster(plane) as cluster:
        yield cluster


def _may_evict(plane):
    """Gives the operator the right to."""
    rights = MANIFESTS / "components/eviction/rbac.yaml"
    plane.kubectl("apply", "-f", rights)
    yield
    plane.restore()
    plane.kubectl("delete", "-f", rights)


may_evict = pytest.fixture(_may_evict, name="may_evict")
module_may_evict = pytest.fixture(_may_evict, name="module_may_evict", scope="module")
database_url = pytest.fixture(_database_url, name="database_url")
module_database_url = pytest.fixture(_database_url, name="module_database_url", scope="module")
cluster = pytest.fixture(_cluster, name="cluster")
module_cluster = pytest.fixture(_cluster, name="module_cluster", scope="module")


def pytest_addoption(parser):
    parser.addoption("--examples", type=int, help="The most examples that a Hypothesis property tries.")


def pytest_configure(config):
    config.addinivalue_line("markers", "servers: left out of `make check`. Most get it from the hook below.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if SERVERS & set(item.fixturenames) or item.path.parent.name in ("faults", "sandbox", "install"):
            item.add_marker("servers")
        if (most := config.getoption("examples")) and is_hypothesis_test(item.function):
            own = item.function._hypothesis_internal_use_settings  # A profile would not override a test's own.
            item.function._hypothesis_internal_use_settings = settings(own, max_examples=min(own.max_examples, most))
    items.sort(key=_turn)


def _turn(item):
    names = {item.path.stem, item.path.parent.name}
    return next((turn for turn, name in enumerate(SLOW) if name in names), len(SLOW))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Shows the operators' logs under a failure."""
    report = yield
    if report.failed:
        for operator in (operator for cluster in Cluster.open for operator in cluster.operators):
            ending = "\n".join(operator.log().splitlines()[-80:])
            report.sections.append((f"operator {operator.pid}, exit code {operator.exit_code}", ending))
    return report
