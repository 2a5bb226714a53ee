"""`make engines`: installs the engines that are named, or all, and runs their tests with loopback as the only network.

So no engine can report to its makers, and Argo and Flyte, which listen on every address, reach nobody.
Arguments that start with a dash go to pytest.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from gpuledger.sandbox import programs
from tests.engines import environments

named = [word for word in sys.argv[1:] if not word.startswith("-")]
options = [word for word in sys.argv[1:] if word.startswith("-")]
engines = named or list(environments.PACKAGES)
supplied = {
    "metaflow": ("ARGO_CONTROLLER", "Argo's workflow-controller"),
    "flyte": ("FLYTE_BINARY", "Flyte's single binary"),
}
skipped = {engine for engine, (variable, _) in supplied.items() if not os.environ.get(variable)}

if unknown := set(named) - environments.PACKAGES.keys():
    sys.exit(f"There is no engine {min(unknown)}. Choose from {', '.join(environments.PACKAGES)}.")
if os.geteuid() != 0:
    sys.exit("`make engines` needs root, to give the engines a network of their own.")
for engine, (variable, program) in supplied.items():
    if (engine in named or engine not in skipped) and not shutil.which(os.environ.get(variable, "")):
        sys.exit(f"{variable} names no program. For {engine}, set it to the path of {program}.")
if "spark" in engines and not shutil.which("java"):
    sys.exit("Spark needs Java 17 or later on the PATH.")

try:
    for specs in (programs.KUBERNETES, programs.POSTGRES):
        programs.install(specs)
    for engine in engines:
        if engine not in skipped:
            environments.install(engine)
except subprocess.CalledProcessError:
    sys.exit(f"Cannot install {engine}. The output of pip is above.")

files = [Path(__file__).with_name(f"test_{engine}.py") for engine in engines]
isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
os.execvp("unshare", [*isolated, sys.executable, "-m", "pytest", "-v", "-rs", *options, *files])
