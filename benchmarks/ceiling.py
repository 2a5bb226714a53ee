"""Kubernetes' own limits, 5,000 nodes and 150,000 pods, fed to the view, the queue and the writer as events."""

import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from types import SimpleNamespace

import uvloop

from benchmarks.load import Workload, as_received, start
from benchmarks.rig import peak_mib
from benchmarks.size import sized
from benchmarks.states import MEMBERS, POOL_USERS, decision_ms, empty_view, pool_quotas, request, scrape_ms, state_of
from gpuledger.controller.record.recording import recording_loops
from gpuledger.ledger.database import Database
from gpuledger.ledger.rows import Source
from gpuledger.ledger.writer import Writer
from gpuledger.queue import Account
from gpuledger.sandbox.postgres import Postgres
from tests.support.builders import node, quota

NODE_COUNT = sized(5000)
PROJECTS = sized(200)
STAGES = FEW, MANY = sized(5_000), sized(150_000)
WORKLOAD = Workload("team", MANY, projects=PROJECTS, users=5 * PROJECTS, gated=True)


def ceiling(results):
    # In a process of its own, so that the peak is this work's alone.
    with Postgres(durable=True) as postgres, ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        (early, late), scrape, peak, written = pool.submit(_run, postgres.create_database()).result()
    assert written == NODE_COUNT + MANY
    results.ratio(f"A decision among {MANY:,} pods, to among {FEW:,}", late, early, "ms", at_most=1.5)
    results.amount(f"A scrape among {MANY:,} pods, on the loop", scrape, "ms")
    results.amount("Peak memory, with no row written", peak, "MiB", at_most=1024)
    results.amount(f"A decision among {MANY:,} pods in a pool", _decision_in_a_pool(), "ms", at_most=1)


def _decision_in_a_pool():
    def pod(index, stage):
        return request(index, stage, project=f"team-{index % MEMBERS}", user=f"user-{index % POOL_USERS}")

    running = MANY // 4
    pods = (pod(index, "holding" if index < running else "waiting") for index in range(MANY))
    return decision_ms(state_of(pool_quotas(running), pods))


def _run(url):
    return uvloop.run(_feed(url))


async def _feed(url):
    view = empty_view()
    writer = Writer(Database(url), Source("bench"), 200_000, print)
    for _, loop in recording_loops(None, view, writer, SimpleNamespace(retention=None), None, bool):
        loop.close()  # Nothing is written until the end.
    view.namespaces.see(as_received({"metadata": {"name": "team"}}, 1))
    for index in range(PROJECTS):
        body = quota(f"team-{index}", 0, match={"project": f"team-{index}"}, perUserLimit=1000)
        view.quotas.see(as_received(body, generation=1))
    for index in range(NODE_COUNT):
        labels = {f"example.com/label-{n}": f"value-{n}" for n in range(25)}
        view.nodes.see(as_received(node(f"n{index}", labels=labels), 1))

    decisions, fed = [], 0
    for stage in STAGES:
        for index in range(fed, stage):
            body = as_received(WORKLOAD.body(index), 2 + index, namespace="team")
            if index // PROJECTS % 4 == 0:  # A quarter of them run.
                start(body, f"n{index % NODE_COUNT}")
            await view.see_pod(body, gone=False)
        fed = stage
        for name, each in list(view.queue.quotas.items()):
            used = view.queue.balance(Account(name)).used
            view.queue.set_quota(name, each._replace(limit=each.limit._replace(amount=used)))
        decisions.append(decision_ms(view.queue))
    scrape = scrape_ms(view)
    await writer.flush()
    return decisions, scrape, peak_mib(os.getpid()), writer.pods.written + writer.nodes.written
