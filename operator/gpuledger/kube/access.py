"""Asks what this account may do."""

import asyncio
from collections.abc import Sequence

from gpuledger.kube.api import Api


async def missing_rights(api: Api, rights: Sequence[tuple[str, ...]]) -> list[str]:
    """Each right is the arguments of `is_allowed`. Returns the verb and resource of each that is refused."""
    allowed = await asyncio.gather(*(is_allowed(api, *right) for right in rights))
    return [f"{verb} {resource}" for (verb, _, resource, *_), yes in zip(rights, allowed, strict=True) if not yes]


async def is_allowed(api: Api, verb: str, group: str, resource: str, namespace: str = "", name: str = "") -> bool:
    """`resource` may have a subresource, as in `pods/status`."""
    kind, _, part = resource.partition("/")
    attributes = {"verb": verb, "group": group, "resource": kind, "subresource": part, "namespace": namespace}
    review = await api.request(
        "POST",
        "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
        {"spec": {"resourceAttributes": attributes | {"name": name}}},
    )
    return bool(review["status"]["allowed"])
