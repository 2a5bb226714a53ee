"""One real node for the whole run, with gpuledger installed on it. Only `make e2e` can run these tests.

`cluster` is the usual `Cluster`, on this node. A test that changes the operator through `installed` must put it back.
"""

import os

import pytest

from gpuledger.model.names import HOME_NAMESPACE
from gpuledger.sandbox.processes import Workspace
from tests.e2e.harness import namespaces
from tests.e2e.harness.installation import Installation
from tests.e2e.harness.node import Node, reachable_control_plane
from tests.support.cluster import Cluster
from tests.support.postgres import Postgres

LOGS = pytest.StashKey[dict]()


def pytest_configure(config):
    if namespaces.VARIABLE not in os.environ:
        raise pytest.UsageError("tests/e2e starts a kubelet, which is safe only in its own namespaces. Run `make e2e`.")
    config.stash[LOGS] = {}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: {"test_uninstall.py": 1, "test_chart.py": 2}.get(item.path.name, 0))


@pytest.fixture(scope="session")
def postgres():
    """It stands for a database outside the cluster, so pods may connect too."""
    with Workspace() as workspace:
        workspace.directory.chmod(0o755)
        rules = workspace.directory / "pg_hba.conf"
        rules.write_text("host all all all scram-sha-256\n")
        with Postgres(settings={"listen_addresses": "0.0.0.0", "hba_file": str(rules)}) as server:
            yield server


@pytest.fixture(scope="session")
def plane():
    with reachable_control_plane() as control_plane:
        yield control_plane


@pytest.fixture(scope="session")
def node(plane, pytestconfig):
    with Node(plane) as real:
        pytestconfig.stash[LOGS]["kubelet"] = lambda: "\n".join(real.kubelet.log().splitlines()[-30:])
        yield real


@pytest.fixture(scope="session")
def installed(plane, node, postgres, tmp_path_factory, pytestconfig):
    installation = Installation(plane, postgres.create_database(), tmp_path_factory.mktemp("checkout"))
    pytestconfig.stash[LOGS]["gpuledger's pods"] = installation.logs
    pytestconfig.stash[LOGS]["pods"] = lambda: plane.kubectl("get", "pods", "--all-namespaces").stdout
    installation.install()
    return installation


@pytest.fixture(scope="session")
def database_url(installed):
    """The one ledger that the installed operator writes. A test's rows are those of its namespace."""
    return installed.database_url


def _cluster(plane, installed):
    with Cluster(plane, spared_namespace=HOME_NAMESPACE) as cluster:
        yield cluster


cluster = pytest.fixture(_cluster, name="cluster")
module_cluster = pytest.fixture(_cluster, name="module_cluster", scope="module")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        report.sections += [(title, read()) for title, read in item.config.stash[LOGS].items()]
    return report
