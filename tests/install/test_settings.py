import re

import typer

from gpuledger.cli.main import app
from tests.install.installing import MANIFESTS, ROOT

OPTIONS = [option for option in typer.main.get_command(app).commands["run"].params if option.envvar]


def test_the_docs_list_every_setting_with_its_default():
    rows = dict(re.findall(r"^\| `(--[a-z-]+)` \| (.+?) \|", (ROOT / "docs/install.md").read_text(), re.MULTILINE))
    assert set(rows) == {option.opts[0] for option in OPTIONS}
    for option in OPTIONS:
        assert option.envvar == "GPULEDGER_" + option.opts[0][2:].upper().replace("-", "_")
        if option.default:
            assert rows[option.opts[0]] == f"`{option.default}`"


def test_the_operators_manifests_set_only_variables_that_it_reads():
    files = [MANIFESTS / "base/operator.yaml", *MANIFESTS.glob("components/*/kustomization.yaml")]
    variables = {name for path in files for name in re.findall(r"name: (GPULEDGER_\w+)", path.read_text())}
    assert variables and variables <= {option.envvar for option in OPTIONS}
