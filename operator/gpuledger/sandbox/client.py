"""A blocking client of the API server on plain dicts, for the sandbox's kubelet and for tests."""

import builtins
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import urllib3

from gpuledger.kube.api import MERGE, ApiError, ignoring
from gpuledger.model.values import Json

_JSON = "application/json"


def collection_path(body: Json) -> str:
    """Where an object of this kind and namespace is created."""
    root = "/api/v1" if body["apiVersion"] == "v1" else f"/apis/{body['apiVersion']}"
    namespace = body["metadata"].get("namespace")
    kind = body["kind"].lower()
    plural = f"{kind}es" if kind.endswith("s") else f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}s"
    return f"{root}/namespaces/{namespace}/{plural}" if namespace else f"{root}/{plural}"


def object_path(body: Json) -> str:
    return f"{collection_path(body)}/{body['metadata']['name']}"


class Client:
    """Thread-safe, with keep-alive. Keyword arguments become the query, as in `list(PODS, labelSelector="a=b")`.

    A failed request raises `gpuledger.kube.api.ApiError`, whose `status` is the HTTP status, or 0 for no answer.
    """

    def __init__(self, server: str, ca_file: Path, token: str) -> None:
        self._server = server
        self._authorization = {"Authorization": f"Bearer {token}"}
        self._pool = urllib3.PoolManager(ca_certs=str(ca_file), maxsize=64, retries=False)

    def get(self, path: str, **query: object) -> Json:
        return self._json("GET", path, query)

    def find(self, path: str) -> Json | None:
        """Like `get`, but None if there is no such object."""
        with ignoring(404):
            return self.get(path)
        return None

    def list(self, path: str, **query: object) -> builtins.list[Json]:
        """The items, each with the `kind` and `apiVersion` that a list leaves out."""
        page = self.get(path, **query)
        kind = {"apiVersion": page["apiVersion"], "kind": page["kind"].removesuffix("List")}
        return [{**kind, **item} for item in page["items"]]

    def create(self, path: str, body: Json, **query: object) -> Json:
        return self._json("POST", path, query, body)

    def patch(self, path: str, body: object, content_type: str = MERGE, **query: object) -> Json:
        return self._json("PATCH", path, query, body, content_type)

    def delete(self, path: str, options: Json | None = None, **query: object) -> Json:
        """Deletes an object or a whole collection. `gracePeriodSeconds=0` removes a bound pod with no kubelet."""
        return self._json("DELETE", path, query, options)

    def watch(self, path: str, resource_version: str = "0", seconds: int = 60, **query: object) -> Iterator[Json]:
        """Yields `{"type": ..., "object": ...}` for `seconds`. From version "0", existing objects come first."""
        query = {"watch": "true", "resourceVersion": resource_version, "timeoutSeconds": seconds, **query}
        with self._request("GET", path, query, seconds=seconds + 30) as response:
            for line in response:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"]["code"], event["object"]["message"])
                yield event

    def text(self, path: str) -> str:
        """For what is not JSON, such as `/metrics`."""
        with self._request("GET", path, {}) as response:
            return response.data.decode()

    def close(self) -> None:
        self._pool.clear()

    def _json(self, method: str, path: str, query: Json, body: object = None, content_type: str = _JSON) -> Json:
        with self._request(method, path, query, body, content_type) as response:
            answer: Json = response.json()
            return answer

    @contextmanager
    def _request(
        self, method: str, path: str, query: Json, body: object = None, content_type: str = _JSON, seconds: int = 120
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """Reading the body can fail too, and gives the same error."""
        url = f"{self._server}{path}?{urlencode(query)}" if query else self._server + path
        headers = {**self._authorization, "Content-Type": content_type}
        content = None if body is None else json.dumps(body)
        try:
            with self._pool.urlopen(
                method, url, body=content, headers=headers, timeout=seconds, preload_content=False
            ) as response:
                if response.status >= 400:
                    is_json = response.headers.get("Content-Type") == _JSON
                    message = response.json()["message"] if is_json else response.data.decode()
                    raise ApiError(response.status, f"{method} {path}: {response.status} {message}")
                yield response
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(0, f"{method} {path}: {error}") from None
