"""The package as users install it, run outside the checkout. Its dependencies are borrowed from our environment."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg2
import pytest

from tests.support.builders import node, pod, quota
from tests.support.waiting import eventually

CHECKOUT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def pip(*arguments):
    run(sys.executable, "-m", "pip", *arguments, "--no-deps", "--quiet", "--disable-pip-version-check")


def git_url(source):
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    identity = ("-c", "user.name=user-a", "-c", "user.email=user-a@example.com")
    for arguments in (("init",), ("add", "."), (*identity, "commit", "--message=Snapshot")):
        run("git", *arguments, cwd=source, env=env)
    return f"git+{source.as_uri()}"


@pytest.fixture
def installed(tmp_path):
    """The directory it was installed into, from a copy of the checkout that is gone by then.

    pip builds a wheel from what git tracks, so this covers an install from a wheel too.
    """
    if not shutil.which("git"):
        pytest.skip("needs git")
    source, target = tmp_path / "source", tmp_path / "site"
    shutil.copytree(CHECKOUT, source, ignore=shutil.ignore_patterns(".git", ".venv*", ".*_cache", "__pycache__"))
    pip("install", "--no-compile", "--target", target, git_url(source))
    shutil.rmtree(source)
    return target


def test_it_installs_migrates_holds_releases_and_records(installed, cluster, database_url, tmp_path):
    env = {"PYTHONPATH": str(installed)}
    script = "from gpuledger import bundled; print(bundled.MANIFESTS)"
    manifests = Path(run(sys.executable, "-c", script, env=os.environ | env, cwd=tmp_path).strip())
    assert manifests.is_relative_to(installed.resolve())
    assert "kind: CustomResourceDefinition" in cluster.plane.kubectl("kustomize", manifests).stdout

    (tmp_path / "trace.csv").write_text("submitted_at,duration_seconds,gpus,project\n0,60,1,a\n0,60,1,b\n")
    program, alone = installed / "bin" / "gpuledger", {"env": env, "cwd": tmp_path}
    suggested = run(program, "suggest", "--trace=trace.csv", "--gpus=1", **alone)
    table = run(program, "simulate", "--trace=trace.csv", "-f", "-", "--html=page.html", input=suggested, **alone)
    assert "30s" in table and "30s" in (tmp_path / "page.html").read_text()

    cluster.create(node("n1", "g5.12xlarge"), quota("cap", 1))
    cluster.start_operator(database_url=database_url, env=env, program=[program])
    cluster.create(pod("first"), pod("second"))
    cluster.wait_bound("first")
    eventually(lambda: cluster.pod("second")["status"].get("reason"), "Queued")
    cluster.run_to_end("first")
    cluster.run_to_end("second")

    def rows():
        with closing(psycopg2.connect(database_url)) as connection, connection.cursor() as cursor:
            cursor.execute("SELECT pod_name, state, gpu_model FROM gpuledger.placements ORDER BY 1")
            return cursor.fetchall()

    expected = [("first", "succeeded", "A10G"), ("second", "succeeded", "A10G")]
    eventually(rows, expected, ignoring=[psycopg2.ProgrammingError])
