"""Churn under a seeded mix of faults, with the promises checked from outside. `make soak` runs it at full size."""

import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.faults.soak.churn import Churn
from tests.faults.soak.faults import KINDS, NODE_KINDS, Faults
from tests.faults.soak.lab import LAB_LIMITS, Lab
from tests.faults.soak.witness import REASONS, Witness, intent_of, was_evicted
from tests.faults.soak.yard import Yard
from tests.support.auditor import Auditor
from tests.support.builders import node, quota
from tests.support.ledger import gaps, query
from tests.support.proxy import Proxy
from tests.support.queue import wait_status
from tests.support.waiting import eventually

PODS = int(os.environ.get("SOAK_PODS", "160"))
FAULTS = int(os.environ.get("SOAK_FAULTS", "4"))
SEED = int(os.environ.get("SOAK_SEED", "1"))
MINUTES = float(os.environ.get("SOAK_MINUTES", "inf"))
"""On a machine that is too slow for that, there are as many faults and fewer pods."""

LIMITS = {"total": 24, "project-0": 16, "project-1": 12, **{f"user-{n}": 8 for n in range(5)}}
NEEDLESS_WAIT_SECONDS = 60
"""The longest recovery that the docs state. Here it must cover the fault's own length as well."""
CREATORS = 5
PODS_TO_RECOVER = 40


def test_the_promises_hold_through_faults(may_evict, cluster, postgres, database_url):
    dice = random.Random(SEED)
    plan = [kind for _ in range(FAULTS // len(KINDS) + 1) for kind in dice.sample(KINDS, len(KINDS))][:FAULTS]
    if len(KINDS) > FAULTS:  # Even a short run has one.
        plan[-1] = dice.choice(NODE_KINDS)
    started_at = time.monotonic()

    with Proxy(cluster.plane) as proxy, ThreadPoolExecutor(12) as pool:
        churn, lab, witness = Churn(cluster, pool), Lab(cluster, random.Random(SEED)), Witness()
        yard = Yard(cluster, random.Random(SEED))
        cluster.create(*(node(f"n{i}") for i in range(6)), *quotas_of(churn), *lab.quotas(), *yard.objects())
        with (
            Auditor(cluster.api, *churn.namespaces, limits=LIMITS) as auditor,
            Auditor(cluster.api, lab.namespace, limits=LAB_LIMITS, tell=witness.see) as lab_auditor,
        ):
            faults = Faults(cluster, postgres, proxy, database_url, dice, churn, auditor, yard)
            workers = [pool.submit(each.run, churn.stop) for each in (lab, yard)]
            for share in range(CREATORS):
                own_dice = random.Random(SEED * CREATORS + share)
                workers.append(pool.submit(churn.create, range(share, PODS, CREATORS), own_dice))
            try:
                churn.allowed = PODS // FAULTS
                eventually(lambda: reached_a_limit(auditor, LIMITS))  # Pods that end at once may never fill one.
                workers.append(pool.submit(churn.run_bound_pods))
                strike(plan, faults, churn, auditor, witness)
                eventually(lambda: witness.evictions["Reclaimed"])
                lab.is_closing = yard.is_winding_down = True
                yard.is_closing = eventually(lambda: yard.has_served_all)
                eventually(lambda: lab.is_empty and yard.is_empty)
            finally:
                churn.stop.set()
                for worker in workers:
                    worker.result()
            eventually(lambda: [cluster.remove(each) for each in cluster.pods().values()], [])
            for name in ("cap", "lab", "yard"):
                wait_status(cluster, name, usedGpus=0, queuedPods=0)
            doubtful = eventually(lambda: [check_ledger(database_url, churn, lab, yard)], interval=1)[0]

    pods = len(churn.deleted_at) + len(lab.deleted_at) + len(yard.deleted_at)
    print(f"\nseed {SEED}: {pods} pods, {len(lab.deleted_at)} of them in the lab, {FAULTS} faults")
    print(f"{time.monotonic() - started_at:.0f} s; faults: {dict(Counter(plan))}")
    victims = sum(map(was_evicted, lab.last_seen.values()))
    print(f"{victims} evictions, judged: {dict(witness.evictions)}, of which {witness.group_members} of groups")
    lengths = [(gap["reason"], (gap["ended_at"] - gap["started_at"]).seconds) for gap in gaps(database_url)]
    print(f"{pods - doubtful} rows right, {doubtful} lost or missing within a reported gap; seconds of gaps: {lengths}")
    victims = sum(map(was_evicted, yard.last_seen.values()))
    print(f"on fixed nodes: {victims} evictions, and a group half placed for at most {yard.longest_half_placed:.1f} s")
    assert yard.evicted_in_vain() == [] and yard.longest_half_placed <= NEEDLESS_WAIT_SECONDS
    check_queue(auditor, LIMITS)
    check_queue(lab_auditor, LAB_LIMITS)
    assert not witness.wrongs, witness.wrongs[0]


def quotas_of(churn):
    """First come, first served. In a fair order, the heaviest user's long wait for a turn would look needless."""
    yield quota("cap", LIMITS["total"], match={"namespaces": churn.namespaces}, perUserLimit=LIMITS["user-0"])
    yield from (quota(name, LIMITS[name], match={"project": name}) for name in ("project-0", "project-1"))


def reached_a_limit(auditor, limits):
    return any(auditor.peak[holder] >= limit for holder, limit in limits.items())


def check_queue(auditor, limits):
    seconds, name = auditor.longest_needless_wait()
    print(f"most held: {dict(sorted(auditor.peak.items()))}\nlimits: {limits}")
    print(f"longest wait of a pod that could have started: {seconds:.1f} s, by {name}")
    assert {holder: peak for holder, peak in auditor.peak.items() if peak > limits[holder]} == {}
    assert reached_a_limit(auditor, limits)
    assert 0 < seconds <= NEEDLESS_WAIT_SECONDS


def strike(plan, faults, churn, auditor, witness):
    """Each fault comes in the midst of its own share of the pods. Returns once the last pod is gone."""
    began_at = time.monotonic()

    def wait_for(shares):
        goal, recovered = PODS * shares / FAULTS + churn.extra_pods, len(churn.deleted_at) + PODS_TO_RECOVER
        late_at = began_at + 60 * MINUTES * shares / FAULTS
        eventually(
            lambda: len(churn.deleted_at) >= min(goal, recovered if time.monotonic() > late_at else goal), timeout=300
        )

    for number, kind in enumerate(plan):
        churn.allowed = PODS * (number + 1) // FAULTS
        wait_for(number + 0.2)
        so_far = f"{len(churn.deleted_at)} pods done, longest needless wait {auditor.longest_needless_wait()[0]:.1f} s"
        assert not witness.wrongs, witness.wrongs[0]
        print(
            f"{time.strftime('%X')} {so_far}, {witness.evictions.total()} evictions; fault {number + 1}: {kind}",
            flush=True,
        )
        getattr(faults, kind)()
    wait_for(FAULTS)
    churn.allowed = 0
    eventually(lambda: len(churn.deleted_at) == len(churn.created_at), timeout=300)


def check_ledger(url, *sources):
    """Returns how many pods have no right row. Each of those must have lived during a reported gap."""
    columns = "id, state, reason, node_name, gpu_model"
    rows = {row["id"]: row for row in query(url, f"SELECT {columns} FROM gpuledger.placements")}
    assert {row["state"] for row in rows.values()} <= {"succeeded", "deleted", "lost"}
    actions = query(url, "SELECT id, split_part(reason, ':', 1) AS reason FROM gpuledger.actions")
    on_record = {action["id"]: action["reason"] for action in actions}
    assert len(on_record) == len(actions)
    reported, doubtful = gaps(url), 0
    for source in sources:
        for name, body in source.last_seen.items():
            uid, reason = body["metadata"]["uid"], intent_of(body) if was_evicted(body) else None
            row = rows.get(uid, {"state": "lost"})
            assert not reason or isinstance(source, Lab), name
            if row["state"] == "lost":
                doubtful += 1
                born, died = source.created_at[name], source.deleted_at[name]
                assert any(gap["started_at"] <= died and born <= gap["ended_at"] for gap in reported), (name, row)
            elif reason:
                assert (row["state"], row["reason"], on_record.get(uid)) == ("deleted", reason, reason), name
            else:
                assert uid not in on_record and row["reason"] not in REASONS, name
                if body["status"]["phase"] == "Succeeded" and not body["metadata"].get("deletionGracePeriodSeconds"):
                    expected = ("succeeded", body["spec"]["nodeName"], getattr(source, "model", "A100"))
                    assert (row["state"], row["node_name"], row["gpu_model"]) == expected, name
    return doubtful
