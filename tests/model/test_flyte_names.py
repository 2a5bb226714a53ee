import pytest

from gpuledger.model.pods.pod import PodReader
from tests.support.builders import pod


def task(name, node="n0", step="flows.fit", **annotations):
    labels = {"execution-id": "a8x2", "node-id": node, "execution-identity": "bob-smith-example-com"}
    variables = {"env": [{"name": "FLYTE_INTERNAL_TASK_NAME", "value": step}]}
    annotations = {f"flyte.org/user-{key}": value for key, value in annotations.items()}
    return PodReader().read(pod(name, namespace="ns", labels=labels, annotations=annotations, container=variables)).task


@pytest.mark.parametrize(
    ("name", "node", "task_id"),
    [
        ("a8x2-n0-0", "n0", "n0"),
        ("a8x2-n0-12", "n0", "n0"),
        ("a8x2-n0-0-n0-1", "n0", "n0-0-n0"),
        ("a8x2-n1-0-n0-1", "n0", "n1-0-n0"),
        ("a8x2-n2-0-dn1-0", "dn1", "n2-0-dn1"),
        ("a8x2-n1-0-n0-0-worker-3", "n0", "n1-0-n0"),
        ("a8x2-fb3kq1ya-2", "n0", "fb3kq1ya"),
        ("fb3kq1ya", "n4", "n4"),
    ],
)
def test_a_task_is_told_by_its_whole_path_whatever_its_attempt(name, node, task_id):
    assert task(name, node).task_id == task_id


def test_a_map_is_named_after_its_task():
    assert task("a", step=f"flows.map_Train_Model_{'0f' * 16}-arraynode").step == "flows.Train_Model"
    assert task("a", step="flows.map_reduce").step == "flows.map_reduce"


def test_the_login_is_taken_unmangled_where_flyte_gives_it():
    assert task("a").username == "bob-smith-example-com"
    assert task("a", sub="00uAbC").username == "00uAbC"
    assert task("a", sub="00uAbC", email="Bob.Smith@example.com").username == "Bob.Smith@example.com"
