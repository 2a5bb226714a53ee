"""`gpuledger bump` and `gpuledger release`, from the command to the Event and the row."""

import pytest
import yaml

from gpuledger.kube.api import pod_path
from gpuledger.model import names
from gpuledger.model.pods.actions import SIGNED_KEYS
from gpuledger.model.pods.charge import Charge, Eviction
from gpuledger.model.pods.pod import PodReader
from tests.install.installing import admitted
from tests.support.accounts import account_with
from tests.support.builders import node, pod, quota
from tests.support.cluster import ADMISSION
from tests.support.ledger import query, wait_row
from tests.support.waiting import eventually

GATED = {"schedulingGates": [{"name": names.GATE}]}
PROTECTION = f"{ADMISSION}/v1/validatingadmissionpolicybindings/gpuledger-protection"
ODD_REASON = "=1+1'; DROP TABLE x; --\n\x1b[2J<b>é</b>"


@pytest.fixture
def log_in(cluster, gpuledger, monkeypatch, tmp_path):
    """Points `gpuledger` at the cluster, as its admin or as a new account. Returns that account's name."""

    def switch(name, *, may_release=True):
        account = account_with(cluster, name, may_release=may_release)
        config = yaml.safe_load(cluster.plane.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": cluster.plane.token_for(account)}
        (tmp_path / name).write_text(yaml.safe_dump(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / name))
        return "system:serviceaccount:" + account.replace("/", ":")

    monkeypatch.setenv("KUBECONFIG", str(cluster.plane.kubeconfig))
    return switch


def step(name, run, flow="Train", **fields):
    annotations = {"metaflow/flow_name": flow, "metaflow/run_id": run, "metaflow/step_name": "train"}
    return pod(name, annotations=annotations, labels={"app.kubernetes.io/part-of": "metaflow"}, **GATED, **fields)


def rows(url):
    found = query(url, "SELECT a.*, pod_name FROM gpuledger.actions a JOIN gpuledger.placements USING (id) ORDER BY at")
    return [(row["pod_name"], row["action"], row["actor"], row["reason"]) for row in found]


def events(cluster):
    found = cluster.api.list(f"/api/v1/namespaces/{cluster.namespace}/events")
    ours = (each for each in found if each["reason"] in ("Bumped", "ReleasedByHand"))
    return sorted((each["involvedObject"]["name"], each["message"]) for each in ours)


def bumped(cluster, namespace=None):
    return {name for name, body in cluster.pods(namespace).items() if PodReader().read(body).bumped_at}


def test_two_replicas_give_one_row_and_one_event_for_each_action(cluster, gpuledger, log_in, database_url):
    cluster.create(node("n1"), quota("cap", 0))
    for _ in range(2):
        cluster.start_operator(database_url=database_url)
    first = cluster.create(pod("a"))
    cluster.create(pod("b"))
    wait_row(database_url, first, state="queued")
    here = ("-n", cluster.namespace)

    ann = log_in("ann")
    printed = gpuledger("bump", "a", *here, "--reason", "first")
    assert (printed.code, printed.out) == (0, f"Bumped {cluster.namespace}/a\n")
    assert "The Event is left to the operator" in printed.err
    bob = log_in("bob")
    assert gpuledger("bump", "a", *here, "--reason", ODD_REASON).code == 0
    assert cluster.held() == {"a", "b"}
    assert gpuledger("release", "a", *here).out == f"Released {cluster.namespace}/a\n"
    cluster.wait_bound("a")
    cluster.kubectl("delete", "gpuquota", "cap")
    wait_row(database_url, cluster.wait_bound("b"), state="starting")

    expected = [("a", "bump", ann, "first"), ("a", "bump", bob, ODD_REASON), ("a", "release", bob, None)]
    eventually(lambda: rows(database_url), expected)
    messages = [
        f"Moved to the front of its line by {ann}: first",
        f"Moved to the front of its line by {bob}: =1+1'; DROP TABLE x; --\\n\\x1b[2J<b>é</b>",
        f"Released by hand by {bob}.",
    ]
    eventually(lambda: events(cluster), [("a", message) for message in messages])


def test_a_kubeconfig_that_impersonates_has_that_users_name_and_rights(cluster, gpuledger, monkeypatch, tmp_path):
    def act_as(name, *, may_release):
        user = "system:serviceaccount:" + account_with(cluster, name, may_release=may_release).replace("/", ":")
        config = yaml.safe_load(cluster.plane.kubeconfig.read_text())
        config["users"][0]["user"] |= {"as": user, "as-groups": ["a", "b"], "as-user-extra": {"example.com/x": ["y"]}}
        (tmp_path / name).write_text(yaml.safe_dump(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / name))
        return user

    cluster.create(pod("a", **GATED))
    act_as("eve", may_release=False)
    assert gpuledger("bump", "a", "-n", cluster.namespace, "--reason", "due").code == 1
    assert bumped(cluster) == set()
    ann = act_as("ann", may_release=True)
    assert gpuledger("bump", "a", "-n", cluster.namespace, "--reason", "due").code == 0
    assert cluster.pod("a")["metadata"]["annotations"][names.BUMPED_BY] == ann


def test_what_is_done_while_no_operator_runs_is_recorded_later(cluster, gpuledger, log_in, database_url):
    cluster.create(quota("cap", 0))
    operator = cluster.start_operator(database_url=database_url)
    for name in ("a", "evicted", "spared"):
        wait_row(database_url, cluster.create(pod(name)), state="queued")
    operator.kill()
    admin = cluster.kubectl("auth", "whoami", "-o", "jsonpath={.status.userInfo.username}").stdout

    for reason in ("one", "two"):
        assert gpuledger("bump", "a", "--reason", reason).code == 0
    assert gpuledger("release", "a", "--reason", "three").err == ""
    assert len(events(cluster)) == 3
    cluster.remove(cluster.pod("a"))
    for name in ("evicted", "spared"):
        now = cluster.pod(name)
        intent = Charge("p", uid=now["metadata"]["uid"], eviction=Eviction("Reclaimed", 4e9, "main", "For vision."))
        change = {"metadata": {"annotations": {names.CHARGE: intent.to_text()}}, "spec": {"schedulingGates": None}}
        cluster.api.patch(pod_path(cluster.namespace, name), change)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "evicted"}}
    cluster.api.create(f"{pod_path(cluster.namespace, 'evicted')}/eviction", eviction)
    cluster.start_operator(database_url=database_url)

    wait_row(database_url, cluster.pod("spared"), state="pending")
    by_hand = [("a", "bump", admin, "one"), ("a", "bump", admin, "two"), ("a", "release", admin, "three")]
    eventually(lambda: rows(database_url), [*by_hand, ("evicted", "evict", "gpuledger", "Reclaimed: For vision.")])
    assert len(events(cluster)) == 3


def test_a_pod_from_before_the_policy_is_released_as_usual_and_accuses_nobody(cluster, database_url):
    planted = dict.fromkeys(SIGNED_KEYS, "boss") | {names.BUMPED_AT: "2099-01-01T00:00:00Z"}
    probe = pod("probe", annotations=planted)
    cluster.api.patch(PROTECTION, {"spec": {"validationActions": ["Audit"]}})
    try:
        eventually(lambda: admitted(cluster.api, cluster.namespace, probe))
        cluster.create(node("n1"), *(pod(name, annotations=planted, **GATED) for name in ("new", "old", "kubectl")))
    finally:
        cluster.api.patch(PROTECTION, {"spec": {"validationActions": ["Deny"]}})
    eventually(lambda: admitted(cluster.api, cluster.namespace, probe), None)

    older_release = {names.RELEASED_AT: "2099-01-01T00:00:00Z", names.CHARGE: '{"project":"p"}'}
    for name, annotations in (("old", older_release), ("kubectl", {})):
        change = {"metadata": {"annotations": annotations}, "spec": {"schedulingGates": None}}
        cluster.api.patch(pod_path(cluster.namespace, name), change)
    cluster.start_operator(database_url=database_url)

    for name in ("new", "old", "kubectl"):
        wait_row(database_url, cluster.wait_bound(name), state="starting")
    assert set(cluster.pod("new")["metadata"]["annotations"]) == {names.RELEASED_AT, names.CHARGE}
    assert (rows(database_url), events(cluster), bumped(cluster)) == ([], [], set())


def test_a_user_without_the_right_is_told_so_and_changes_nothing(cluster, gpuledger, log_in):
    cluster.create(pod("a", **GATED))
    cluster.api.patch(pod_path(cluster.namespace, "a") + "/status", {"status": {"reason": "Queued", "message": "m"}})
    user = log_in("user", may_release=False)
    for command in ("bump", "release"):
        printed = gpuledger(command, "a", "-n", cluster.namespace, "--reason", "please")
        assert (printed.code, printed.out) == (1, "")
        assert f"{user} may not bump or release pods" in printed.err and "verb `release`" in printed.err
    assert (cluster.held(), bumped(cluster), cluster.pod("a")["status"]["reason"]) == ({"a"}, set(), "Queued")


def test_a_run_is_chosen_whole_and_never_together_with_its_namesakes(cluster, gpuledger, log_in):
    other = cluster.new_namespace()
    cluster.create(step("a", "7"), step("b", "7"), step("c", "8"), step("d", "7", "Score"), pod("8", **GATED))
    cluster.create(step("a", "7", namespace=other))
    why, here = ("--reason", "urgent"), ("-n", cluster.namespace)

    for arguments, cause in [
        (("bump", "7", *why), "could mean 3 things"),
        (("release", "--run", "7", *here), "workflow 'Score'"),
        (("bump", "8", *why), f"the pod {cluster.namespace}/8"),
        (("release", "a"), "Choose one with --namespace"),
        (("bump", "9", *why), "No pod or run named 9 is held"),
        (("release", "--run", "a"), "No run named a is held"),
    ]:
        printed = gpuledger(*arguments)
        assert printed.code == 1 and cause in printed.err, printed
    assert bumped(cluster) == set() and len(cluster.held()) == 5

    assert gpuledger("bump", f"{cluster.namespace}/7", "--workflow", "Train", *why).code == 0
    assert bumped(cluster) == {"a", "b"}
    assert len({PodReader().read(cluster.pod(name)).bumped_at for name in "ab"}) == 1
    assert gpuledger("bump", "run/8", *why).out == f"Bumped {cluster.namespace}/c\n"
    assert gpuledger("bump", "pod/8", *why).out == f"Bumped {cluster.namespace}/8\n"
    assert gpuledger("release", "--run", "7", "--workflow", "Train", *here).code == 0
    assert (cluster.held(), cluster.held(other), bumped(cluster, other)) == ({"c", "d", "8"}, {"a"}, set())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("bump", "a"), "reason"),
        (("bump", "a", "--reason", " "), "--reason is empty"),
        (("release", "a", "--reason", "x" * 501), "Keep it to 500"),
        (("release",), "Name one pod"),
        (("release", "a", "--run", "7"), "Name one pod"),
        (("release", "--all", "--run", "7"), "Name one pod"),
        (("release", "--all", "--run", ""), "Name one pod"),
        (("release", "--all", "-n", ""), "--namespace is ''"),
        (("release", "--all", "-n", ".."), "--namespace is '..'"),
        (("bump", "a", "--reason", "late", "-n", " "), "--namespace is ' '"),
        (("cancel", "--never-started", "--older-than", "1h", "-y", "-n", ""), "--namespace is ''"),
    ],
)
def test_bad_arguments_are_refused_before_the_cluster_is_asked(gpuledger, monkeypatch, tmp_path, arguments, cause):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    printed = gpuledger(*arguments)
    assert printed.code and cause in printed.err
