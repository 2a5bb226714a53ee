"""A querier such as Thanos, which answers in part while one of its stores is down."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pytest

from gpuledger.answers.history.tasks import running
from gpuledger.controller.record.usage import UsageCollector
from gpuledger.ledger.writer import Writer
from gpuledger.prometheus.client import Prometheus, PrometheusError
from gpuledger.prometheus.usage import live_usage
from tests.answers.history import MAIN, MONDAY, WHOLE_G5

STORE_DOWN = {"warnings": ["receive series from https://user:hunter2@store-1: connection refused"]}


class Querier(BaseHTTPRequestHandler):
    def do_POST(self):
        [query] = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["query"]
        labels = {"namespace": "team-a", "pod": "pod-a", "gpuledger_metric": "DCGM_FI_DEV_GPU_UTIL"}
        result = [
            {"metric": labels | {"gpu": str(card)}, "value": [0, str(busy)]}
            for card, busy in enumerate(self.server.cards)
        ]
        remarks = {} if query == "vector(1)" else self.server.remarks  # That one reads no store.
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"status": "success", "data": {"result": result}} | remarks).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def querier():
    with ThreadingHTTPServer(("127.0.0.1", 0), Querier) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def hours_ago(hours):
    return (time.time() - MONDAY.timestamp()) / 3600 - hours


@pytest.mark.parametrize(
    ("cards", "remarks"),
    [([10], STORE_DOWN), ([], STORE_DOWN), ([10], {"isPartial": True})],
    ids=["one card of two", "no card", "flagged"],
)
def test_a_partial_answer_is_not_kept_and_the_task_is_asked_about_again(history, querier, cards, remarks):
    history.task("a", "n", hours_ago(2), hours_ago(1), gpus=2)
    problems = []
    collector = UsageCollector(Writer(history.database, MAIN, 1, print), Prometheus(querier.url), problems.append)

    def collect():
        return collector.collect(0, time.time()), history.sql("SELECT gpu_utilisation_percent FROM gpuledger.usage")

    querier.cards, querier.remarks = cards, remarks
    assert collect() == (1, [])
    [problem] = map(str, problems)
    assert "only in part" in problem
    assert "hunter2" not in problem

    querier.cards, querier.remarks = [10, 90], {"warnings": ["PromQL info: metric might not be a counter"]}
    assert collect() == (0, [(50,)])


def test_live_use_is_not_given_from_a_partial_answer(history, gpuledger, querier):
    history.node("n", hours_ago(9))
    history.task("a", "n", hours_ago(2), **WHOLE_G5)
    querier.cards, querier.remarks = [10], STORE_DOWN

    with pytest.raises(PrometheusError, match="connection refused"):
        live_usage(Prometheus(querier.url), history.ask(running), time.time())
    printed = gpuledger("waste", "--prometheus-url", querier.url, "-o", "json")
    assert printed.json == []
    assert "Running tasks are left out" in printed.err
    assert "only in part" in printed.err
