"""What a user with every right over the pods of a namespace can and cannot do to our gate and marks."""

import pytest

from gpuledger.kube.api import pod_path
from gpuledger.model import names
from tests.install.installing import admitted, client_of, refusal
from tests.support.builders import pod
from tests.support.waiting import eventually

OURS, THEIRS = {"name": names.GATE}, {"name": "example.com/other"}
HAMI = "hami.io/vgpu-devices-allocated"
MARKS = {names.RELEASED_AT: "2026-01-01T00:00:00Z", names.CHARGE: '{"project": "a"}'}


@pytest.fixture(scope="module")
def user(module_cluster):
    cluster = module_cluster
    cluster.kubectl("create", "role", "pods", "--verb=*", "--resource=pods,pods/status,pods/binding,bindings")
    cluster.kubectl("create", "rolebinding", "pods", "--role=pods", f"--serviceaccount={cluster.namespace}:default")
    cluster.create(pod("held", schedulingGates=[OURS, THEIRS]), pod("released", annotations=MARKS), pod("plain"))
    cluster.create(pod("signed", annotations={names.CREATED_BY: "admin"}))
    cluster.create(pod("shares", 0, annotations={"gpu-fraction": "0.5", HAMI: "GPU-0,NVIDIA,9,9:;"}, nodeName="n1"))
    client = client_of(cluster.plane, f"{cluster.namespace}/default")
    eventually(lambda: admitted(client, cluster.namespace, pod("probe")))
    eventually(lambda: admitted(client, cluster.namespace, pod("probe", annotations=MARKS)), None)
    return client


@pytest.fixture
def pods(module_cluster):
    return pod_path(module_cluster.namespace)


def annotated(annotations):
    return {"metadata": {"annotations": annotations}}


def assert_protected(error):
    assert error.status == 403
    assert "gpuledger-protection" in str(error) and "only gpuledger" in str(error)


@pytest.mark.parametrize("left", [None, [], [THEIRS]])
def test_the_gate_is_removed_only_by_the_operator_or_an_admin(plane, user, pods, left):
    change = {"spec": {"schedulingGates": left}, **annotated({})}
    assert_protected(refusal(user.patch, f"{pods}/held", change))
    for allowed in (plane.api, client_of(plane, f"{names.HOME_NAMESPACE}/gpuledger")):
        released = allowed.patch(f"{pods}/held", change | annotated(MARKS), dryRun="All")
        assert OURS not in released["spec"].get("schedulingGates", [])


@pytest.mark.parametrize("through", ["", "/status"])
@pytest.mark.parametrize("mark", MARKS)
@pytest.mark.parametrize(
    ("name", "value"), [("plain", "x"), ("plain", ""), ("held", "x"), ("released", "x"), ("released", None)]
)
def test_marks_cannot_be_added_changed_or_removed(user, pods, name, value, mark, through):
    assert_protected(refusal(user.patch, f"{pods}/{name}{through}", annotated({mark: value})))


def test_marks_do_not_go_with_all_the_annotations(user, pods):
    assert_protected(refusal(user.patch, f"{pods}/released", annotated(None)))


@pytest.mark.parametrize("mark", MARKS)
def test_marks_come_neither_with_a_new_pod_nor_with_a_binding(user, pods, mark):
    assert_protected(refusal(user.create, pods, pod("new", nodeName="n1", annotations={mark: "x"})))
    binding = {"metadata": {"name": "plain", "annotations": {mark: "x"}}, "target": {"name": "n1"}}
    assert_protected(refusal(user.create, f"{pods}/plain/binding", binding))
    assert_protected(refusal(user.create, pods.removesuffix("pods") + "bindings", binding))


@pytest.mark.parametrize("name", ["held", "released", "plain"])
def test_ordinary_writes_go_on(user, pods, name):
    change = {"metadata": {"labels": {"a": "b"}, "annotations": {"note": "c"}}, "spec": {"activeDeadlineSeconds": 900}}
    changed = user.patch(f"{pods}/{name}", change, dryRun="All")
    assert (changed["metadata"]["labels"], changed["metadata"]["annotations"]["note"]) == ({"a": "b"}, "c")
    assert user.patch(f"{pods}/{name}/status", {"status": {"message": "m"}}, dryRun="All")["status"]["message"] == "m"
    user.delete(f"{pods}/{name}", dryRun="All")


@pytest.mark.parametrize("through", ["", "/status"])
@pytest.mark.parametrize(("name", "value"), [("plain", "bob"), ("signed", "bob"), ("signed", None)])
def test_nobody_changes_a_pods_creator(plane, user, pods, name, value, through):
    for client in (user, plane.api):
        error = refusal(client.patch, f"{pods}/{name}{through}", annotated({names.CREATED_BY: value}))
        assert "may only name the person who creates the pod" in str(error)


def test_a_person_names_no_other_creator_and_a_controller_passes_its_templates_on(plane, user, pods):
    as_bob = pod("new", 0, annotations={names.CREATED_BY: "bob"})
    assert refusal(plane.api.create, pods, as_bob).status == 403
    assert user.create(pods, as_bob, dryRun="All")["metadata"]["annotations"] == {names.CREATED_BY: "bob"}
    binding = {"metadata": {"name": "plain", "annotations": {names.CREATED_BY: "bob"}}, "target": {"name": "n1"}}
    assert refusal(user.create, f"{pods}/plain/binding", binding).status == 403


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("plain", {"gpu-fraction": "0.5"}),
        ("plain", {"gpu-memory": "2000"}),
        ("shares", {"gpu-fraction": None}),
        ("shares", {"gpu-fraction": "none"}),
        ("shares", {"gpu-fraction-num-devices": "4"}),
        ("shares", {HAMI: "GPU-0,NVIDIA,1,1:;"}),
    ],
)
def test_a_share_of_a_gpu_is_fixed(user, pods, name, change):
    assert "share of a GPU may not change" in str(refusal(user.patch, f"{pods}/{name}", annotated(change)))


def test_hami_writes_its_share_before_it_binds_and_a_remark_is_no_share(user, pods):
    change = {HAMI: "GPU-0,NVIDIA,1,1:;", "gpu-memory": "16Gi"}
    assert user.patch(f"{pods}/plain", annotated(change), dryRun="All")["metadata"]["annotations"] == change


def test_another_controller_removes_its_own_gate(user, pods):
    changed = user.patch(f"{pods}/held", {"spec": {"schedulingGates": [OURS]}}, dryRun="All")
    assert changed["spec"]["schedulingGates"] == [OURS]


def test_a_scheduler_with_no_right_to_release_binds_a_released_pod(module_cluster, user, pods):
    module_cluster.create(pod("to-bind", annotations=MARKS))
    user.create(f"{pods}/to-bind/binding", {"metadata": {"name": "to-bind"}, "target": {"name": "n1"}})
    assert module_cluster.pod("to-bind")["spec"]["nodeName"] == "n1"


def test_a_users_copy_of_a_released_pod_queues_like_any_other(cluster, user, module_cluster, pods):
    cluster.start_operator()
    copy = user.create(pods, pod("copy", annotations=MARKS), dryRun="All")
    assert copy["spec"]["schedulingGates"] == [OURS]
    assert not copy["metadata"].get("annotations")


@pytest.mark.parametrize(
    ("priority", "gates", "is_admitted"),
    [("gpuledger-operator", [], False), ("system-node-critical", [OURS], False), ("system-node-critical", [], True)],
)
def test_no_tenant_outranks_every_line(module_cluster, user, priority, gates, is_admitted):
    body = pod("urgent", len(gates), priorityClassName=priority, schedulingGates=gates)
    eventually(lambda: bool(admitted(user, module_cluster.namespace, body)), is_admitted)
