"""The Dockerfile agrees with the Deployment. `make e2e` builds it and runs it."""

import json
import re

import yaml

from tests.install.installing import MANIFESTS, ROOT

STEPS = re.findall(r"^([A-Z]+) (.+)$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)


def arguments_of(instruction):
    return [arguments for name, arguments in STEPS if name == instruction]


def test_the_image_is_what_the_deployment_expects():
    deployment = next(yaml.safe_load_all((MANIFESTS / "base/operator.yaml").read_text()))
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    version = re.search(r'^version = "(.+)"', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)[1]

    assert container["image"] == f"gpuledger:{version}"
    assert container["args"] == json.loads(*arguments_of("CMD"))
    assert {str(port["containerPort"]) for port in container["ports"]} == set(arguments_of("EXPOSE")[0].split())
    assert int(arguments_of("USER")[-1].partition(":")[0]) > 0
    assert "USER=gpuledger" in arguments_of("ENV")  # Or getpass.getuser() raises for that UID.
