"""Postgres over TLS, with its certificate verified."""

import os
import shutil

import pytest

from gpuledger.ledger.database import Database, DatabaseError
from gpuledger.ledger.schema import migrate
from gpuledger.sandbox.certificates import Authority
from gpuledger.sandbox.processes import LOOPBACK, Workspace
from tests.support.builders import pod
from tests.support.ledger import query, wait_row
from tests.support.postgres import Postgres


@pytest.fixture(scope="module")
def server():
    """Only its own database `postgres` takes a connection without TLS."""
    with Workspace() as workspace:
        authority = Authority(workspace, "own")
        pair = authority.issue("postgres")
        rules = workspace.write("pg_hba.conf", "hostssl all all all scram-sha-256\nhost postgres all all scram-sha-256")
        workspace.directory.chmod(0o755)
        for path in (pair.certificate, pair.key, rules):
            path.chmod(0o600)
            if os.geteuid() == 0:
                shutil.chown(path, "nobody")
        files = {"ssl_cert_file": pair.certificate, "ssl_key_file": pair.key, "hba_file": rules}
        with Postgres(settings={"ssl": "on", **{name: str(path) for name, path in files.items()}}) as postgres:
            yield postgres, authority.certificate, Authority(workspace, "other").certificate


def test_the_operator_records_over_verified_tls(server, cluster):
    postgres, ca_file, _ = server
    url = f"{postgres.create_database()}?sslmode=verify-full&sslrootcert={ca_file}"
    operator = cluster.start_operator(database_url=url)
    wait_row(url, cluster.create(pod("a")))
    ours = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'gpuledger'"
    assert query(url, ours) == [{"ssl": True}]
    assert postgres.password not in operator.log()


def test_another_authority_another_name_and_no_tls_are_refused_with_the_cause(server):
    postgres, ca_file, other_ca_file = server
    ledger = postgres.create_database()
    renamed = ledger.replace(LOOPBACK, "db.example.com") + f"?hostaddr={LOOPBACK}"
    causes = {
        f"{ledger}?sslmode=verify-full&sslrootcert={other_ca_file}": "certificate verify failed",
        f"{renamed}&sslmode=verify-full&sslrootcert={ca_file}": "does not match host name",
        f"{ledger}?sslmode=disable": "no encryption",
    }
    for url, cause in causes.items():
        with pytest.raises(DatabaseError, match=cause) as caught:
            migrate(Database(url))
        assert postgres.password not in str(caught.value)
