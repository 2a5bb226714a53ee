"""An independent watcher of how many GPUs released, unfinished pods hold. It shares no code with the queue."""

import threading
from collections import Counter

from gpuledger.kube.api import ApiError
from tests.support.waiting import eventually


class Auditor:
    """`peak` has the most that was ever held: under "total", and under each pod's project and user label."""

    def __init__(self, api, namespace):
        self._api = api
        self._path = f"/api/v1/namespaces/{namespace}/pods"
        self._holding = {}
        self._stop = threading.Event()
        self.peak = Counter()
        self.released = []
        """Names, in the order of release."""
        self._released = set()
        self.version = self._list()
        self.relists = 0

    def __enter__(self):
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._stop.set()

    def catch_up(self):
        newest = max((int(pod["metadata"]["resourceVersion"]) for pod in self._api.list(self._path)), default=0)
        eventually(lambda: int(self.version) >= newest)

    def _watch(self):
        expired = False
        while not self._stop.is_set():
            try:
                if expired:
                    self.version, expired = self._list(), False
                    self.relists += 1
                for event in self._api.watch(self._path, self.version, seconds=2):
                    self._see(event["object"], gone=event["type"] == "DELETED")
                    self.version = event["object"]["metadata"]["resourceVersion"]
            except ApiError as error:
                expired = expired or error.status == 410
                self._stop.wait(0.05)

    def _list(self):
        page = self._api.get(self._path)
        self._holding.clear()
        for pod in page["items"]:
            self._see(pod, gone=False)
        return page["metadata"]["resourceVersion"]

    def _see(self, pod, *, gone):
        uid, labels = pod["metadata"]["uid"], pod["metadata"].get("labels", {})
        self._holding.pop(uid, None)
        if gone or pod["spec"].get("schedulingGates") or pod["status"]["phase"] in ("Succeeded", "Failed"):
            return
        gpus = int(pod["spec"]["containers"][0]["resources"].get("limits", {}).get("nvidia.com/gpu", 0))
        holders = filter(None, ("total", labels.get("gpuledger.io/project"), labels.get("gpuledger.io/user")))
        self._holding[uid] = Counter(dict.fromkeys(holders, gpus))
        self.peak |= sum(self._holding.values(), Counter())
        if uid not in self._released:
            self._released.add(uid)
            self.released.append(pod["metadata"]["name"])
