import functools
import os
import time
import uuid

import pytest
from botocore.loaders import create_loader
from sqlalchemy import text

from gpuledger.batch.aws import Aws
from gpuledger.batch.collector import Collector
from gpuledger.ledger.database import Database
from gpuledger.ledger.schema import migrate
from tests.batch.account import REGION, Batch, Machines

_shared_loader = functools.cache(create_loader)  # EC2's description takes half a second to read.


@pytest.fixture(scope="session")
def moto_url():
    os.environ["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"  # They take seconds.
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def batch(moto_url, monkeypatch):
    """Also points boto3 at loopback, away from any real account that this machine may have."""
    server = Batch()
    monkeypatch.setattr("botocore.session.create_loader", _shared_loader)
    for name in [name for name in os.environ if name.startswith(("AWS_", "GPULEDGER_"))]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_REGION": REGION,
        "AWS_ENDPOINT_URL": moto_url,
        "AWS_ENDPOINT_URL_BATCH": server.url,
    }.items():
        monkeypatch.setenv(name, value)
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def machines(batch):
    return Machines(batch, f"pool-{uuid.uuid4()}")


class Ledger:
    def __init__(self, url):
        self.url = url
        self.database = Database(url)
        self.aws = Aws()
        migrate(self.database)

    def poll(self, now=None, **settings):
        """With a new collector each time, as `--once` has."""
        return Collector(self.aws, self.database, **settings).poll(now or time.time())

    def select(self, query):
        with self.database.transaction() as connection:
            return list(connection.execute(text(query)))

    def rows(self, view="placements"):
        return {row.id: row for row in self.select(f"SELECT * FROM gpuledger.{view}")}

    def states(self):
        return {row_id: row.state for row_id, row in self.rows().items()}

    def gaps(self):
        return self.select("SELECT * FROM gpuledger.coverage_gaps ORDER BY started_at")


@pytest.fixture
def ledger(batch, database_url):
    ledger = Ledger(database_url)
    yield ledger
    ledger.database.close()
