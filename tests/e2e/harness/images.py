"""The node's images, built by buildah as archives in `ARCHIVES`. The node has no registry to pull from."""

import re
import shutil
import sys
from functools import partial
from pathlib import Path

from tests.e2e.harness.debian import TOOLS, base_files, tool
from tests.e2e.harness.files import ROOT, SCRATCH, cached, run

ARCHIVES = SCRATCH / "images"
OPERATOR = "gpuledger:0.3.0"
METAFLOW = "metaflow:e2e"
METAFLOW_PACKAGE = SCRATCH / "metaflow-gpuledger"
BUSYBOX = "busybox:e2e"
# pip must trust whatever the machine trusts, such as a company's proxy. The file is lent, and stays out of the image.
AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"


def build_all():
    ARCHIVES.mkdir()
    _build(Path(__file__).with_name("busybox.Dockerfile"), TOOLS, BUSYBOX)
    _save(BUSYBOX, ARCHIVES / "busybox.tar")
    base = base_files()
    for name, dockerfile, sources in (
        (OPERATOR, ROOT / "Dockerfile", _sources()),
        (METAFLOW, Path(__file__).with_name("metaflow.Dockerfile"), (ROOT / "constraints.txt").read_bytes()),
    ):
        inputs = (base.stat().st_mtime, dockerfile.read_bytes(), sources)
        built = cached(name.partition(":")[0], inputs, partial(_build_on_base, base, dockerfile, name))
        shutil.copy(built / "image.tar", ARCHIVES / f"{built.name}.tar")
    shutil.rmtree(SCRATCH / "buildah", ignore_errors=True)
    # Cached, since pip needs the network to build it, and a run inside another has none.
    package = ROOT / "metaflow-gpuledger"
    installed = cached(package.name, _contents([package]), partial(_install, package))
    shutil.copytree(installed, METAFLOW_PACKAGE)


def _install(package, folder):
    run(sys.executable, "-m", "pip", "install", "--no-cache-dir", f"--target={folder}", package)


def _sources():
    """Everything that the build reads, so that a change to the tests alone needs no new image."""
    names = re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    return _contents(ROOT / name for name in names)


def _contents(tops):
    paths = sorted(path for top in tops for path in (top, *top.rglob("*")))
    return [(path, path.read_bytes()) for path in paths if path.is_file() and "__pycache__" not in path.parts]


def _build_on_base(base, dockerfile, name, folder):
    _build(Path(__file__).with_name("base.Dockerfile"), base.parent, "base")
    options = ["--build-arg=BASE=localhost/base", f"--volume={AUTHORITIES}:{AUTHORITIES}:ro"]
    _build(dockerfile, ROOT, name, *options)
    _save(name, folder / "image.tar")


def _build(dockerfile, context, name, *options):
    """Every name is given in full, or buildah would keep a lock for short names under /var/cache."""
    local = ["--isolation=chroot", "--pull-never", f"--cni-config-dir={SCRATCH}/buildah/cni"]
    _buildah("build", *local, f"--file={dockerfile}", f"--tag=localhost/{name}", *options, context)


def _save(name, archive):
    _buildah("push", f"localhost/{name}", f"docker-archive:{archive}:{name}")


def _buildah(verb, *arguments):
    storage = [f"--root={SCRATCH}/buildah/root", f"--runroot={SCRATCH}/buildah/run", "--storage-driver=overlay"]
    tool("buildah", *storage, verb, f"--signature-policy={Path(__file__).with_name('policy.json')}", *arguments)
