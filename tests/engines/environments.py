"""Each engine's packages, in a virtual environment of its own. Their dependencies would not fit into one."""

import subprocess
import sys

from gpuledger.sandbox.processes import environment_without
from gpuledger.sandbox.programs import cache_directory

PACKAGES = {
    "airflow": ("apache-airflow==3.3.2", "apache-airflow-providers-cncf-kubernetes==12.0.0"),
    "dagster": ("dagster==1.13.27", "dagster-k8s==0.29.27"),
    "dask": ("dask-kubernetes==2026.3.0", "dask==2026.11.0"),
    "flyte": ("flytekit==1.16.31",),
    "jupyterhub": ("jupyterhub==6.1.1", "jupyterhub-kubespawner==7.1.0"),
    "metaflow": ("metaflow==2.19.41", "kubernetes==37.0.3"),
    "prefect": ("prefect==3.9.8", "prefect-kubernetes==0.8.1"),
    "spark": ("pyspark==4.3.0",),
}


def directory(engine):
    return cache_directory() / "engines" / engine


def install(engine):
    """Only the first call for a set of versions needs the network."""
    wanted, marker = " ".join(PACKAGES[engine]), directory(engine) / ".complete"
    if marker.exists() and marker.read_text() == wanted:
        return
    print(f"Installing {wanted} into {directory(engine)}", flush=True)
    env = environment_without("PYTHON")
    subprocess.run([sys.executable, "-m", "venv", directory(engine)], env=env, check=True)
    subprocess.run([directory(engine) / "bin/pip", "install", "--quiet", *PACKAGES[engine]], env=env, check=True)
    marker.write_text(wanted)
