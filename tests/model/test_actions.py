import pytest

from gpuledger.kube import patches
from gpuledger.ledger.rows import combined, placement_of
from gpuledger.model import names
from gpuledger.model.pods.actions import SIGNED_KEYS, Action, Signature
from gpuledger.model.pods.charge import Charge, Eviction
from gpuledger.model.pods.pod import PodReader
from gpuledger.model.values import rfc3339
from tests.support.builders import pod

T = 1_800_000_000
ANN, BOB = Signature("ann", "urgent"), Signature("bob", None)
CHARGE = Charge("p", uid="u1")
PLANTED = dict.fromkeys(SIGNED_KEYS, "boss") | {names.BUMPED_AT: "2099-01-01T00:00:00Z"}

INTENT = {names.CHARGE: CHARGE._replace(eviction=Eviction("Reclaimed", T, "main", "For vision.")).to_text()}
BY_THE_API = {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}]}


def deleted(grace):
    return {"deletionTimestamp": rfc3339(T + grace), "deletionGracePeriodSeconds": grace}


def read(annotations, *, held=False, uid="u1", status=None, **metadata):
    body = pod("a", namespace="n", annotations=annotations, schedulingGates=[{"name": names.GATE}] * held)
    body["metadata"] |= {"uid": uid, "creationTimestamp": rfc3339(T - 9), **metadata}
    return PodReader().read(body | {"status": status})


def after(annotations, patch, *arguments, held=True):
    changed = annotations | patch(read(annotations, held=held), *arguments)["metadata"]["annotations"]
    return {key: value for key, value in changed.items() if value is not None}


def test_a_bump_charges_nobody_and_outlasts_the_release():
    bumped = after({}, patches.bump, ANN, T + 0.25)
    bump = Action(T + 0.25, "bump", "ann", "urgent")

    assert (read(bumped, held=True).bumped_at, read(bumped, held=True).actions) == (T + 0.25, (bump,))
    assert (read(bumped).charge, read(bumped).actions) == (None, (bump,))  # The gate was removed with kubectl.
    assert read(after(bumped, patches.release, CHARGE, T + 5)).actions == (bump,)
    assert read(after(bumped, patches.release, CHARGE, T + 5, BOB)).actions == (bump, Action(T + 5, "release", *BOB))


def test_a_release_in_the_second_of_a_bump_comes_after_it():
    bump, release = read(after(after({}, patches.bump, ANN, T + 0.25), patches.release, CHARGE, T + 0.5, BOB)).actions
    assert T < bump.at < release.at < T + 1


def test_a_copy_on_another_pod_does_not_count():
    bumped = after({}, patches.bump, ANN, T)
    assert read(bumped, held=True, uid="u2").bumped_at is None
    assert read(after(bumped, patches.release, CHARGE, T, BOB), uid="u2").actions == ()


@pytest.mark.parametrize("user", ["someone", "u1", '","uid":"u1'])
def test_what_an_author_wrote_does_not_count_after_an_older_release_let_the_pod_go(user):
    released = PLANTED | {names.RELEASED_AT: rfc3339(T), names.CHARGE: Charge("p", user=user).to_text()}
    assert (read(PLANTED, held=True).bumped_at, read(PLANTED).actions, read(released).actions) == (None, (), ())
    assert read(after(released, patches.recharge, CHARGE, held=False)).actions == ()


def test_what_an_author_wrote_goes_before_it_could_count():
    assert set(after(PLANTED, patches.release, CHARGE, T)) == {names.RELEASED_AT, names.CHARGE}
    assert read(after(PLANTED, patches.release, CHARGE, T, BOB)).actions == (Action(T, "release", *BOB),)
    bumped = after(PLANTED, patches.bump, ANN, T)
    assert read(after(bumped, patches.release, CHARGE, T + 5)).actions == (Action(T, "bump", *ANN),)


def test_an_eviction_counts_once_it_is_carried_out():
    assert read(INTENT, status=BY_THE_API).actions == read(INTENT, **deleted(grace=30)).actions == ()
    evicted = read(INTENT, status=BY_THE_API, **deleted(grace=30))
    assert evicted.actions == (Action(T, "evict", "gpuledger", "Reclaimed: For vision."),)


def test_a_victim_that_exits_within_the_second_has_its_reason_in_whichever_order_it_is_recorded():
    exit = {"terminated": {"exitCode": 143, "reason": "Error", "finishedAt": rfc3339(T)}}
    failed = BY_THE_API | {"phase": "Failed", "containerStatuses": [{"name": "main", "state": exit}]}
    first = placement_of(read(INTENT, status=BY_THE_API, resourceVersion="1", **deleted(grace=30)), "p", T)
    last = placement_of(read(INTENT, status=failed, resourceVersion="2", **deleted(grace=0)), "p", T)
    for row in (combined(first, last), combined(last, first)):
        assert (row.state, row.reason) == ("deleted", "Reclaimed")
