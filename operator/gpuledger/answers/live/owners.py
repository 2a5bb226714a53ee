"""The controllers above a pod, read with the caller's rights. Each is asked for once."""

from urllib.parse import quote

from gpuledger.kube.api import Api, ApiError
from gpuledger.model.pods.endings import SCHEDULES, Owner, controller_of, is_only_a_host
from gpuledger.model.values import Json

_MAX_DEPTH = 8
"""Owner references can form a ring."""


class Owners:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._plurals: dict[str, dict[str, str]] = {}
        self.bodies: dict[str, Json | None] = {}
        """By UID. None for one that is gone."""
        self.forbidden: dict[str, ApiError] = {}

    async def chain(self, pod: Json) -> list[Owner]:
        """The pod, and each controller above it up to the first that is gone or may not be read."""
        metadata = pod["metadata"]
        chain = [Owner("v1", "Pod", metadata["namespace"], metadata["name"], metadata["uid"])]
        body: Json | None = pod
        self.bodies[metadata["uid"]] = pod
        while body and (owner := controller_of(body)) and owner.full_kind not in SCHEDULES and len(chain) < _MAX_DEPTH:
            body = await self._read(owner)
            if body and owner.full_kind == "Pod" and is_only_a_host(body, pod):
                break
            chain.append(owner)
        return chain

    async def path(self, owner: Owner) -> str:
        root = "/api/v1" if owner.api_version == "v1" else f"/apis/{'/'.join(map(_part, owner.api_version.split('/')))}"
        if root not in self._plurals:
            served = (await self._api.find(root) or {}).get("resources", ())
            self._plurals[root] = {each["kind"]: each["name"] for each in served if "/" not in each["name"]}
        if not (plural := self._plurals[root].get(owner.kind)):
            raise ApiError(404, f"This cluster has no kind {owner.full_kind}.")
        return f"{root}/namespaces/{owner.namespace}/{plural}/{_part(owner.name)}"

    async def _read(self, owner: Owner) -> Json | None:
        if owner.uid not in self.bodies and owner.uid not in self.forbidden:
            try:
                body = await self._api.get(await self.path(owner))
                self.bodies[owner.uid] = body if body.get("metadata", {}).get("uid") == owner.uid else None
            except ApiError as error:
                if error.status == 403:
                    self.forbidden[owner.uid] = error
                elif error.status == 404:
                    self.bodies[owner.uid] = None
                else:
                    raise
        return self.bodies.get(owner.uid)


def _part(text: str) -> str:
    """A pod's author writes its owner references."""
    return quote(text, safe="") if text.strip(".") else "-"
