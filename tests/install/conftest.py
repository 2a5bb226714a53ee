import shutil

import pytest
import yaml

from gpuledger.sandbox.client import object_path
from tests.install.installing import MANIFESTS, ROOT, rendered


@pytest.fixture(scope="session")
def base(plane):
    """The base's objects, by their path in the API."""
    return {object_path(body): body for body in rendered(plane, MANIFESTS)}


@pytest.fixture
def install(cluster, base):
    """`install(directory)` applies a kustomization over the base until the test ends."""
    added = {}

    def apply(directory):
        added.update(
            {path: body for body in rendered(cluster.plane, directory) if (path := object_path(body)) not in base}
        )
        cluster.plane.install_manifests(directory)

    yield apply
    for body in added.values():
        cluster.remove(body)
    cluster.plane.install_manifests()


@pytest.fixture
def own_kustomization(tmp_path):
    """Joins YAML fragments into `my-cluster/kustomization.yaml` in a copy of the checkout, as the docs say."""
    for name in ("crds", "manifests"):
        shutil.copytree(ROOT / name, tmp_path / name)
    directory = tmp_path / "my-cluster"
    directory.mkdir()

    def write(*fragments):
        kustomization = {}
        for fragment in fragments:
            for key, entries in yaml.safe_load(fragment).items():
                kustomization.setdefault(key, []).extend(entries)
        (directory / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
        return directory

    return write
