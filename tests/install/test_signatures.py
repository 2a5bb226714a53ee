"""The protection policy holds a bump and a manual release to the name of whoever writes it."""

import pytest

from gpuledger.kube import patches
from gpuledger.kube.api import STRATEGIC, pod_path
from gpuledger.model import names
from gpuledger.model.pods.actions import MAX_REASON, SIGNED_KEYS, Signature
from gpuledger.model.pods.charge import Charge
from gpuledger.model.pods.pod import PodReader
from tests.install.installing import admitted, client_of, refusal
from tests.support.accounts import account_with
from tests.support.builders import pod
from tests.support.waiting import eventually

T = 1_800_000_000
GATED = {"schedulingGates": [{"name": names.GATE}]}
UNGATE = {"spec": {"schedulingGates": None}}
BUMP_KEYS = (names.BUMPED_AT, names.BUMPED_BY, names.BUMP_REASON)


class Person:
    def __init__(self, cluster, name, *, may_release):
        self.name = f"system:serviceaccount:{cluster.namespace}:{name}"
        self.api = client_of(cluster.plane, account_with(cluster, name, may_release=may_release))
        self.pods = pod_path(cluster.namespace)

    def tries(self, name, annotations, *, through="", ungate=False):
        change = {"metadata": {"annotations": annotations}} | (UNGATE if ungate else {})
        return self.api.patch(f"{self.pods}/{name}{through}", change, dryRun="All")

    def is_refused(self, name, annotations, cause, **options):
        error = refusal(self.tries, name, annotations, **options)
        return error.status == 403 and "gpuledger-protection" in str(error) and cause in str(error)


@pytest.fixture(scope="module")
def ann(module_cluster):
    """She has bumped the pod `bumped`, and bumped and released the pod `released`."""
    cluster, ann = module_cluster, Person(module_cluster, "ann", may_release=True)
    cluster.create(*(pod(name, **GATED) for name in ("held", "bumped", "released")), pod("plain"))
    eventually(lambda: admitted(cluster.api, cluster.namespace, pod("probe", annotations=bump_by("x"))), None)
    signature = Signature(ann.name, "urgent")
    for name, patch in [
        ("bumped", lambda seen: patches.bump(seen, signature, T)),
        ("released", lambda seen: patches.bump(seen, signature, T)),
        ("released", lambda seen: patches.release(seen, Charge("p", uid=seen.uid), T + 5, signature)),
    ]:
        change = patch(PodReader().read(cluster.pod(name)))
        del change["metadata"]["resourceVersion"]  # The scheduler writes to these pods too.
        ann.api.patch(f"{ann.pods}/{name}", change, STRATEGIC)
    return ann


@pytest.fixture(scope="module")
def bob(module_cluster, ann):
    return Person(module_cluster, "bob", may_release=True)


@pytest.fixture(scope="module")
def user(module_cluster, ann):
    return Person(module_cluster, "user", may_release=False)


def bump_by(actor, reason="mine"):
    return dict(zip(BUMP_KEYS, ("2027-02-01T00:00:00Z", actor, reason), strict=True))


def release_by(actor, reason="mine"):
    return {names.RELEASED_AT: "2027-02-01T00:00:00Z", names.RELEASED_BY: actor, names.RELEASE_REASON: reason}


@pytest.mark.parametrize("through", ["", "/status"])
@pytest.mark.parametrize("key", SIGNED_KEYS)
def test_a_user_can_neither_add_nor_change_nor_remove_a_part(user, key, through):
    for name, value in [("held", user.name), ("held", ""), ("plain", "x"), ("released", "x"), ("released", None)]:
        assert user.is_refused(name, {key: value}, "only gpuledger", through=through)


def test_a_user_cannot_sign_even_in_their_own_name_nor_replay_nor_erase(module_cluster, user):
    anns = module_cluster.pod("bumped")["metadata"]["annotations"]
    assert user.is_refused("held", bump_by(user.name), "only gpuledger")
    assert user.is_refused("held", release_by(user.name), "only gpuledger", ungate=True)
    assert user.is_refused("held", anns, "only gpuledger")
    assert user.is_refused("bumped", dict.fromkeys(BUMP_KEYS), "only gpuledger")
    assert user.is_refused("bumped", None, "only gpuledger")


@pytest.mark.parametrize("key", SIGNED_KEYS)
def test_nobody_brings_a_part_with_a_new_pod_or_a_binding(user, bob, key):
    for person in (user, bob):
        binding = {"metadata": {"name": "plain", "annotations": {key: person.name}}, "target": {"name": "n1"}}
        for path, body in [
            (person.pods, pod("new", annotations={key: person.name}, **GATED)),
            (f"{person.pods}/plain/binding", binding),
            (person.pods.removesuffix("pods") + "bindings", binding),
        ]:
            assert "gpuledger-protection" in str(refusal(person.api.create, path, body, dryRun="All"))


@pytest.mark.parametrize("through", ["", "/status"])
def test_an_admin_bumps_only_in_their_own_name(ann, bob, through):
    for name in ("held", "bumped"):
        assert bob.tries(name, bump_by(bob.name, "é" * MAX_REASON), through=through)
        for forged in (bump_by(ann.name), bump_by(None), bump_by(bob.name, ""), bump_by(bob.name, "x" * 501)):
            assert bob.is_refused(name, forged, "a bump needs", through=through)
    for change in [
        {names.BUMP_REASON: "other"},
        {names.BUMP_REASON: None},
        {names.BUMPED_AT: "2027-03-01T00:00:00Z"},
        {names.BUMPED_BY: bob.name},
    ]:
        assert bob.is_refused("bumped", change, "a bump needs", through=through)
    assert ann.is_refused("bumped", {names.BUMP_REASON: "on second thought"}, "a bump needs", through=through)
    assert bob.is_refused("released", bump_by(bob.name), "a bump needs", through=through)


def test_an_admin_releases_only_in_their_own_name_and_only_once(ann, bob):
    for reason in ("x" * MAX_REASON, None):
        assert bob.tries("bumped", release_by(bob.name, reason), ungate=True)
    for forged in (release_by(ann.name), release_by(None), release_by(bob.name, "x" * 501)):
        assert bob.is_refused("held", forged, "written once", ungate=True)
    assert bob.is_refused("held", release_by(bob.name), "written once")
    for through in ("", "/status"):
        for change in [
            release_by(bob.name),
            {names.RELEASE_REASON: "other"},
            {names.RELEASE_REASON: None},
            {names.RELEASED_AT: "2027-03-01T00:00:00Z"},
        ]:
            assert bob.is_refused("released", change, "written once", through=through)


def test_other_writes_to_a_signed_pod_go_on(user, bob):
    for name in ("bumped", "released"):
        assert user.tries(name, {"note": "a"}) and user.tries(name, {"note": "a"}, through="/status")
    assert bob.tries("released", {names.CHARGE: "{}"})
    assert bob.tries("bumped", {}, ungate=True)
    assert bob.tries("bumped", dict.fromkeys(BUMP_KEYS))


def test_anyone_cancels_in_their_own_name_and_in_no_other(ann, user):
    def by(actor, reason=None):
        return {names.CANCELLED_AT: "2027-02-01T00:00:00Z", names.CANCELLED_BY: actor, names.CANCEL_REASON: reason}

    for person, other in ((user, ann), (ann, user)):
        assert person.tries("plain", by(person.name, "x" * MAX_REASON))
        for forged in (by(other.name), by(person.name, "x" * 501)):
            assert all(person.is_refused("held", forged, "a cancellation", through=way) for way in ("", "/status"))
        new = pod("new", annotations=by(person.name))
        assert "a cancellation" in str(refusal(person.api.create, person.pods, new, dryRun="All"))
    ann.api.patch(f"{ann.pods}/plain", {"metadata": {"annotations": by(ann.name)}})
    assert user.is_refused("plain", {names.CANCEL_REASON: "words in her mouth"}, "a cancellation")
    assert user.tries("plain", {"note": "a"})
