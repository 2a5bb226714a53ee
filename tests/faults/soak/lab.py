"""A pool in which two teams keep borrowing and reclaiming, and whose pods outstay their time-outs."""

import time
from contextlib import suppress
from datetime import UTC, datetime

from gpuledger.kube.api import ApiError, ignoring, pod_path
from gpuledger.sandbox import lifecycle
from tests.support.builders import group, pod, quota

LIMIT, GUARANTEED, TEAMS = 8, 4, ("red", "blue")
LAB_LIMITS = dict.fromkeys(("total", *TEAMS, "ann", "bob"), LIMIT)
AFTER, START, RUN = 1, 10, 25
"""Seconds."""
SWAP_SECONDS = 90
"""How long one team borrows all that it can, while the other keeps coming back for its guarantee."""
_PLAN = "soak/plan"


class Lab:
    """It is every pod's author and kubelet. A finalizer keeps each pod until its end is noted, whatever is down."""

    def __init__(self, cluster, dice):
        self._cluster, self._api, self._dice = cluster, cluster.api, dice
        self.namespace = cluster.new_namespace()
        self._since, self._spec = {}, {}
        self.is_closing = self.is_empty = False
        self.created_at, self.last_seen, self.deleted_at = {}, {}, {}

    def quotas(self):
        rules = {"reclaim": {"after": f"{AFTER}s"}, "timeouts": {"start": f"{START}s", "run": f"{RUN}s"}}
        yield quota("lab", LIMIT, match={"namespaces": [self.namespace]}, order="FairShare", **rules)
        for team in TEAMS:
            yield quota(team, LIMIT, match={"project": team}, pool="lab", guaranteed=GUARANTEED)

    def run(self, stop):
        began_at = time.monotonic()
        while not stop.wait(0.5):
            with suppress(ApiError):
                pods = self._api.list(pod_path(self.namespace))
                self.is_empty = self.is_closing and not pods
                for body in pods:
                    self._tend(body)
                if not self.is_closing:
                    self._submit(pods, *TEAMS[:: (-1) ** int((time.monotonic() - began_at) / SWAP_SECONDS)])

    def _submit(self, pods, borrower, lender):
        def wanted(team, among):
            return sum(gpus_of(each) for each in among if each["metadata"]["labels"]["gpuledger.io/project"] == team)

        user = self._dice.choice(["ann", "bob"])
        if not wanted(lender, pods) and wanted(borrower, filter(_is_released, pods)) >= LIMIT - 1:
            for gpus in self._dice.choice([[2], [1, 2], [2, 2], [1, 1, 2]]):
                self._create(lender, user, gpus, 1)
        missing = LIMIT - wanted(borrower, pods)
        while missing > 0:
            if self._dice.random() < 0.25:
                members = group(f"g{len(self.created_at)}", 2)
                missing -= sum(self._create(borrower, user, 1, "for ever", members) for _ in range(2))
            else:
                plan = self._dice.choice(["never starts", "for ever", "for ever", 15, 20])
                missing -= self._create(borrower, user, self._dice.choice([1, 1, 2]), plan)

    def _create(self, team, user, gpus, plan, labels=None):
        name = f"{type(self).__name__.lower()}{len(self.created_at)}"
        notes = {_PLAN: str(plan), "soak/exit-seconds": str(self._dice.choice([0, 0, 1, 4]))}
        body = pod(
            name,
            gpus,
            namespace=self.namespace,
            project=team,
            user=user,
            labels=labels,
            annotations=notes,
            **self._spec,
        )
        body["metadata"]["finalizers"] = ["example.com/soak"]
        self.created_at[name] = datetime.now(UTC)
        self._cluster.create(body)
        return gpus

    def _tend(self, body):
        metadata, phase, is_bound = body["metadata"], body["status"]["phase"], "nodeName" in body["spec"]
        plan, is_deleted = metadata["annotations"][_PLAN], "deletionTimestamp" in metadata
        seconds = time.monotonic() - self._since.setdefault((metadata["name"], phase, is_deleted), time.monotonic())
        if phase in lifecycle.ENDED or (is_deleted and not is_bound):
            self._remove(body)
        elif is_deleted:
            if self.is_closing or seconds >= int(metadata["annotations"]["soak/exit-seconds"]):
                lifecycle.finish(self._api, body, 143)
        elif self.is_closing:
            self._delete(metadata["name"])
        elif phase == "Pending" and is_bound and plan != "never starts":
            lifecycle.start(self._api, body)
        elif phase == "Running" and plan.isdigit() and seconds >= int(plan):
            lifecycle.finish(self._api, body)

    def _remove(self, body):
        name = body["metadata"]["name"]
        self.last_seen[name], self.deleted_at[name] = body, datetime.now(UTC)
        self._api.patch(pod_path(self.namespace, name), {"metadata": {"finalizers": None}})
        if "nodeName" in body["spec"]:
            self._delete(name, gracePeriodSeconds=0)

    def _delete(self, name, **options):
        """It may have ended and gone since it was listed."""
        with ignoring(404):
            self._api.delete(pod_path(self.namespace, name), **options)


def gpus_of(body):
    return int(body["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"])


def _is_released(body):
    return not body["spec"].get("schedulingGates")
