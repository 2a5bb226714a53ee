"""FlyteAdmin's HTTP API. Deleting an execution's pods or its FlyteWorkflow would leave it RUNNING there."""

from urllib.parse import quote

import aiohttp

from gpuledger.download import shown
from gpuledger.errors import UserError
from gpuledger.model.engines.flyte import Execution
from gpuledger.model.values import Json

REQUEST_SECONDS = 20
_NODES_READ = 1000
_NOT_BEGUN = (None, "UNDEFINED", "QUEUED", "RUNNING")
"""A node reads RUNNING while its pod is held."""


class FlyteAdmin:
    def __init__(self, url: str, token: str | None) -> None:
        token = (token or "").strip()
        if not url.startswith(("http://", "https://")):
            raise UserError("--flyte-url must begin with https:// or http://, as in https://flyte.example.com.")
        if not (token.isascii() and token.isprintable()):
            raise UserError("GPULEDGER_FLYTE_TOKEN holds characters that no token has.")
        self._url, self._headers = url.rstrip("/"), {"Authorization": f"Bearer {token}"} if token else {}

    async def abort(self, execution: Execution, cause: str) -> None:
        await self._request("DELETE", "executions", execution, json={"cause": cause})

    async def has_run_a_task(self, execution: Execution) -> bool:
        """Also if it cannot tell. A later attempt shows in its pod."""
        answer = await self._request("GET", "node_executions", execution, params={"limit": str(_NODES_READ)})
        nodes = answer.get("node_executions") or answer.get("nodeExecutions") or ()
        return bool(answer.get("token")) or any(map(_has_begun, nodes))

    async def _request(
        self, method: str, kind: str, of: Execution, json: Json | None = None, params: dict[str, str] | None = None
    ) -> Json:
        url = "/".join((self._url, "api/v1", kind, *(quote(part, safe="") for part in of)))
        timeout = aiohttp.ClientTimeout(REQUEST_SECONDS)
        try:
            async with (
                aiohttp.ClientSession(headers=self._headers, timeout=timeout, trust_env=True) as session,
                # A login proxy answers with a redirect, which is no success and must not be given the token.
                session.request(method, url, json=json, params=params, allow_redirects=False) as response,
            ):
                answer = await response.json() if response.content_type == "application/json" else None
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise UserError(f"No answer from Flyte at {shown(self._url)} ({type(error).__name__}).") from None
        if response.status == 200 and isinstance(answer, dict):
            return answer
        said = str(answer.get("message", ""))[:300] if isinstance(answer, dict) else "It is not FlyteAdmin's answer."
        wants_login = response.status in (302, 303, 307, 401)
        advice = " Put your access token in GPULEDGER_FLYTE_TOKEN." if wants_login else ""
        raise UserError(f"Flyte at {shown(self._url)} answered HTTP {response.status}. {said}{advice}")


def _has_begun(node: Json) -> bool:
    names = node.get("id", {})
    is_start = (names.get("node_id") or names.get("nodeId") or "").endswith("start-node")
    return not is_start and node.get("closure", {}).get("phase") not in _NOT_BEGUN
