import json
from pathlib import Path

import pytest
import urllib3

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.yaml"))
assert EXAMPLES


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_applies(cluster, example):
    applied = cluster.kubectl("apply", "--validate=strict", "--warnings-as-errors", "-f", example, "-o", "name")
    assert len(applied.stdout.split()) == example.read_text().count("\nkind: ")


def whoami(plane, kubeconfig):
    return json.loads(plane.kubectl("auth", "whoami", "-o", "json", kubeconfig=kubeconfig).stdout)["status"]["userInfo"]


def test_a_kubeconfig_carries_the_identity_asked_for(plane, tmp_path):
    for kubeconfig in (plane.kubeconfig_for(), plane.kubeconfig_for(token_file=tmp_path / "token")):
        assert whoami(plane, kubeconfig)["username"] == "system:serviceaccount:gpuledger-system:gpuledger"
    user = plane.kubeconfig_for(user="user-a", groups=["team-a"])
    assert (whoami(plane, user)["username"], whoami(plane, user)["groups"][0]) == ("user-a", "team-a")
    assert "Forbidden" in plane.kubectl("get", "nodes", kubeconfig=user, check=False).stderr


@pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
def test_a_users_certificate_does_not_open_etcd(plane):
    credentials = json.loads(plane.kubeconfig_for(user="user-a").read_text())["users"][0]["user"]
    client = urllib3.PoolManager(
        cert_reqs="CERT_NONE", cert_file=credentials["client-certificate"], key_file=credentials["client-key"]
    )
    assert client.request("GET", f"{plane.server}/version").status == 200
    with pytest.raises((urllib3.exceptions.SSLError, urllib3.exceptions.ProtocolError)):
        client.request("GET", f"{plane.etcd_url}/version", retries=False)
