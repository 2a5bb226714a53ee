"""A release of gpuledger as a directory: this checkout, or an earlier one out of git's history."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from gpuledger.sandbox.processes import environment_without

RELEASES = {"0.1.0": "7924f18", "0.2.0": "1ab8193"}
"""Their schemas are 0002 and 0008."""
CHECKOUT = Path(__file__).resolve().parents[2]
_ASK = """
import json, sys
from gpuledger.cli.main import app
for question in json.loads(sys.argv[1]):
    assert not app([*question, "-o", "json"], standalone_mode=False)
    print(end="\\0")
"""


class Release(NamedTuple):
    root: Path

    @property
    def manifests(self):
        return self.root / "manifests"

    @property
    def env(self):
        """Puts its source before whichever gpuledger is installed."""
        return {"PYTHONPATH": str(self.root / "operator")}

    def python(self, *arguments, env=None):
        environment = environment_without("GPULEDGER_", "KUBE") | self.env | (env or {})
        done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, (arguments, done.stderr)
        return done.stdout

    def command(self, *arguments, env):
        return self.python("-m", "gpuledger", *arguments, env=env)

    def answer(self, question, env):
        return self.answers([question], env)[question]

    def answers(self, questions, env):
        """All in one process, since starting one takes longer than answering."""
        printed = self.python("-c", _ASK, json.dumps(questions), env=env).split("\0")[:-1]
        return dict(zip(questions, map(json.loads, printed), strict=True))


def unpack(version, directory):
    archive = subprocess.run(["git", "-C", CHECKOUT, "archive", RELEASES[version]], capture_output=True)
    if archive.returncode:
        reason = f"This clone lacks the release {version}, {RELEASES[version]}. Run `git fetch --unshallow`."
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    release = Release(directory)
    assert release.python("-c", "import gpuledger; print(gpuledger.__file__)").startswith(str(directory))
    return release
