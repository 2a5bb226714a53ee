"""The Dockerfile's steps with no container engine: its COPY and RUN lines are carried out in a temporary folder."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from tests.install.installing import MANIFESTS, ROOT

STEPS = re.findall(r"^([A-Z]+) (.+)$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
PREFIX = "/opt/gpuledger"


def arguments_of(instruction):
    return [arguments for name, arguments in STEPS if name == instruction]


def test_the_copied_files_install_a_whole_program(tmp_path):
    source, prefix = tmp_path / "src", tmp_path / "prefix"
    source.mkdir()
    let_through = re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    for *names, target in (line.split() for line in arguments_of("COPY") if "--from" not in line):
        for name in names:
            assert name in let_through
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / target)

    # The dependencies are borrowed from this environment, which has the same pins. Installing them takes a minute.
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
        "EXTRAS": "",
    }
    for command in arguments_of("RUN"):
        adapted = command.replace(PREFIX, str(prefix)).replace(" install ", " install --no-deps ")
        subprocess.run(adapted, shell=True, cwd=source, env=environment, check=True)
    shutil.rmtree(source)
    (packages,) = prefix.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(str(Path(yaml.__file__).parents[1]))

    (program,) = json.loads(*arguments_of("ENTRYPOINT"))
    command = [prefix / "bin" / program, *json.loads(*arguments_of("CMD")), "--help"]
    assert "record-only" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert list(packages.glob("gpuledger/_bundled/migrations/versions/*.py"))


def test_the_image_is_what_the_deployment_expects():
    deployment = next(yaml.safe_load_all((MANIFESTS / "base/operator.yaml").read_text()))
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    version = re.search(r'^version = "(.+)"', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)[1]

    assert container["image"] == f"gpuledger:{version}"
    assert container["args"] == json.loads(*arguments_of("CMD"))
    assert {str(port["containerPort"]) for port in container["ports"]} == set(arguments_of("EXPOSE")[0].split())
    assert int(arguments_of("USER")[-1].partition(":")[0]) > 0
    assert "USER=gpuledger" in arguments_of("ENV")  # Or getpass.getuser() raises for that UID.
