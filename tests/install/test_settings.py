import re

import typer

from gpuledger.cli.main import app
from tests.install.installing import MANIFESTS

OPTIONS = [option for option in typer.main.get_command(app).commands["run"].params if option.envvar]


def test_each_variable_is_named_after_its_flag():
    for option in OPTIONS:
        assert option.envvar == "GPULEDGER_" + option.opts[0][2:].upper().replace("-", "_")


def test_the_operators_manifests_set_only_variables_that_it_reads():
    files = [MANIFESTS / "base/operator.yaml", *MANIFESTS.glob("components/*/kustomization.yaml")]
    variables = {name for path in files for name in re.findall(r"name: (GPULEDGER_\w+)", path.read_text())}
    assert variables and variables <= {option.envvar for option in OPTIONS}
