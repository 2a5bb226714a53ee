import os
import re
import subprocess
import sys
from pathlib import Path

from gpuledger.sandbox import programs

DEMO = Path(__file__).parents[2] / "examples" / "demo.py"


def test_a_metaflow_run_is_queued_and_remembered_without_the_users_own_settings(tmp_path):
    for name in (".metaflowconfig/config.json", ".aws/config", ".aws/credentials", ".kube/config", ".psqlrc"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("[whoever reads this fails")
    before = sorted(tmp_path.rglob("*"))
    users_settings = {
        "HOME": str(tmp_path),
        "AWS_PROFILE": "absent",
        "KUBECONFIG": str(tmp_path / ".kube/config"),
        "METAFLOW_KUBERNETES_NAMESPACE": "absent",
        programs.CACHE_VARIABLE: str(programs.cache_directory()),
    }

    done = subprocess.run(
        [sys.executable, DEMO],
        env=os.environ | users_settings,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=800,
    )

    assert done.returncode == 0, done.stdout + done.stderr
    statuses = re.findall(r"^t-\S+ +\d/1 +(\w+)", done.stdout, re.MULTILINE)
    assert statuses.count("Running") == 2
    assert re.search(rf"^vision +vision +2 +2 +{statuses.count('Queued')} ", done.stdout, re.MULTILINE)
    assert "Queued" in statuses

    rows = [
        [cell.strip() for cell in line.split("|")] for line in done.stdout.splitlines() if line.startswith(" train")
    ]
    assert sorted(row[1:3] for row in rows) == [[index, "succeeded"] for index in "0123"]
    placements = {tuple(row[3:7]) for row in rows}
    assert placements <= {
        ("gpu-a", "g5.xlarge", "A10G", "on-demand"),
        ("gpu-b", "g4dn.xlarge", "T4", "spot"),
        ("gpu-c", "g6.xlarge", "L4", "on-demand"),
    }
    assert re.search(r'node "(\S+)" deleted', done.stdout)[1] in {node for node, *_ in placements}
    assert sum(int(row[7]) > 0 for row in rows) >= 2
    assert sorted(tmp_path.rglob("*")) == before
