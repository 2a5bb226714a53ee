"""The kinds of fault that the soak mixes."""

import random
import time

from gpuledger.kube.gate import PATCH_SECONDS
from gpuledger.kube.lease import LEASE_SECONDS
from tests.faults.soak.yard import NODE_COUNT
from tests.support.queue import leads
from tests.support.skewed_clock import skewed_by
from tests.support.third_party import ThirdParty
from tests.support.waiting import eventually

SKEW_SECONDS = 3600
RESERVE_SECONDS = 15
"""By default, small pods may pass a large one for longer than the soak lets a pod wait."""


class Faults:
    """Each public method makes one fault, lets it last, and ends it."""

    def __init__(self, cluster, postgres, proxy, url, dice, churn, auditor, yard):
        self._cluster, self._postgres, self._proxy, self._url, self._dice = cluster, postgres, proxy, url, dice
        self._churn, self._auditor, self._yard = churn, auditor, yard
        self._replicas = []
        self._replace()

    def kill_the_leader(self):
        self._leader().kill()
        self._replace()

    def stop_the_leader(self):
        self._leader().terminate()
        self._replace()

    def stop_every_replica(self):
        for replica in self._replicas:
            replica.terminate()
        self._last()
        self._replace()

    def freeze_the_leader(self):
        leader = self._leader()
        leader.freeze()
        time.sleep(LEASE_SECONDS + self._dice.uniform(0, 4))
        leader.thaw()

    def kill_postgres(self):
        self._postgres.kill()
        self._last()
        self._postgres.start()

    def freeze_postgres(self):
        self._postgres.freeze()
        self._last()
        self._postgres.thaw()

    def take_postgres_back(self):
        snapshot = self._postgres.snapshot()
        self._last()
        self._postgres.go_back_to(snapshot)

    def hang_a_webhook(self):
        namespace = self._churn.second_namespace
        with self._auditor.excusing(namespace), ThirdParty(self._cluster, namespace) as webhook:
            webhook.behaviour = "hang"
            self._churn.create_in_second_namespace(6, self._dice)
            eventually(lambda: webhook.met, timeout=120)
            time.sleep(PATCH_SECONDS)
            self._last()

    def skew_the_clock(self):
        """A replica whose clock is wrong takes the lead, and stays until another fault ends it."""
        leader = self._leader()
        for replica in self._replicas:
            if replica is not leader:
                replica.terminate()
        self._replace(program=skewed_by(self._dice.choice([-SKEW_SECONDS, SKEW_SECONDS])))
        leader.terminate()
        self._replace()

    def restart_the_api_server(self):
        self._cluster.plane.restart_apiserver()

    def silence_the_pod_watches(self):
        self._silence("pods")

    def silence_the_node_watches(self):
        self._silence("nodes")

    def silence_the_namespace_watches(self):
        self._silence("namespaces")

    def silence_the_quota_watches(self):
        self._silence("gpuquotas")

    def throttle_requests(self):
        self._disturb("answer", 429, lambda request: True)

    def lose_answers_to_writes(self):
        self._disturb("mangle", 500, lambda request: request.method == "PATCH" or request.path.endswith("/eviction"))

    def cordon_a_node(self):
        name = f"yard-{self._dice.randrange(NODE_COUNT)}"
        self._yard.cordon(name, True)
        self._last()
        self._last()
        self._yard.cordon(name, False)

    def replace_a_node(self):
        self._yard.replace(f"yard-{self._dice.randrange(NODE_COUNT)}")

    def _silence(self, resource):
        eventually(lambda: self._proxy.silence_watches(resource))

    def _disturb(self, hook, status, applies_to):
        setattr(self._proxy, hook, lambda request, _: applies_to(request) and random.random() < 0.5 and status)
        self._last()
        setattr(self._proxy, hook, lambda request, _: None)

    def _last(self):
        time.sleep(self._dice.uniform(1, 4))

    def _leader(self):
        return eventually(lambda: next(filter(leads, self._replicas), None), timeout=120)

    def _replace(self, **more):
        self._replicas = [replica for replica in self._replicas if replica.exit_code is None]
        while len(self._replicas) < 2:
            options = {"kubeconfig": self._proxy.kubeconfig(), "database_url": self._url, "wait": False}
            self._replicas.append(
                self._cluster.start_operator(f"--reserve-after={RESERVE_SECONDS}s", **options, **more)
            )
        for replica in self._replicas:
            replica.wait_ready()


KINDS = [name for name in vars(Faults) if not name.startswith("_")]
NODE_KINDS = [name for name in KINDS if name.endswith("_a_node")]
