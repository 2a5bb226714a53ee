"""`/machine/POD_UID`. A task knows its pod's UID, and may not read its node."""

from aiohttp import web

from gpuledger.controller.watch.view import View
from gpuledger.model.pods.pod import Pod

_FACTS = ("instance_type", "instance_id", "zone", "gpu_model", "capacity_type")


class Machines:
    """Of every live pod that is recorded. The view itself keeps only those with GPUs."""

    def __init__(self, view: View) -> None:
        self._nodes = view.queue.nodes
        self._node_of: dict[str, str] = {}
        self.route = web.get("/machine/{uid}", self._answer)
        view.on_pod.append(self._see)
        view.pod_watch.on_listed.append(self._keep_only)

    def _see(self, pod: Pod, gone: bool) -> None:
        if pod.node_name and not (gone or pod.ended):
            self._node_of[pod.uid] = pod.node_name
        else:
            self._node_of.pop(pod.uid, None)

    def _keep_only(self, _version: int, uids: set[str], _at: float) -> None:
        self._node_of = {uid: name for uid, name in self._node_of.items() if uid in uids}

    async def _answer(self, request: web.Request) -> web.Response:
        if not (node := self._nodes.get(self._node_of.get(request.match_info["uid"], ""))):
            return web.json_response({"error": "No live pod with that UID is known to be on a node."}, status=404)
        return web.json_response({fact: getattr(node.machine, fact) for fact in _FACTS})
