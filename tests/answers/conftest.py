import csv
import io
import json
import os
import sys
from typing import NamedTuple

import pytest

from gpuledger.cli.main import main
from gpuledger.ledger.database import Database
from gpuledger.ledger.schema import migrate
from tests.answers.history import History


class Printed(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def csv(self):
        assert self.code == 0, self.err
        return list(csv.DictReader(io.StringIO(self.out)))


@pytest.fixture
def gpuledger(monkeypatch, capsys):
    """Runs the program in this process, with none of the developer's own settings."""
    for name in [name for name in os.environ if name.startswith(("GPULEDGER_", "KUBE", "COLUMNS"))]:
        if name != "GPULEDGER_SANDBOX_CACHE":
            monkeypatch.delenv(name)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gpuledger", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main()
        return Printed(ending.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def history(database_url, gpuledger, monkeypatch):
    """A migrated database, which `gpuledger` then uses."""
    monkeypatch.setenv("GPULEDGER_DATABASE_URL", database_url)
    database = Database(database_url)
    migrate(database)
    yield History(database)
    database.close()
