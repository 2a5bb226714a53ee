"""Reads the objects that tell groups' sizes. Each is asked for by name, so no watch is needed, nor any tool's CRD."""

import asyncio
from collections.abc import Iterable

from gpuledger.kube.api import Api, ApiError
from gpuledger.model.groups.group import ANY_VERSION, Source
from gpuledger.model.groups.sizes import Size, read_size
from gpuledger.model.pods.pod import PodReader
from gpuledger.model.values import Json

LOOKUP_SECONDS = 3
AT_ONCE = 8


async def look_up(api: Api, reader: PodReader, namespace: str, source: Source) -> Size | None:
    """None if there is no such object, or no such kind."""
    group, version, plural = source.resource.split("/")
    versions = [version]
    if version == ANY_VERSION:
        versions = [each["version"] for each in (await _find(api, f"/apis/{group}")).get("versions", ())]
    for version in versions:
        if body := await _find(api, f"/apis/{group}/{version}/namespaces/{namespace}/{plural}/{source.name}"):
            return read_size(source, body, reader)
    return None


async def _find(api: Api, path: str) -> Json:
    return await api.find(path, timeout=LOOKUP_SECONDS) or {}


async def readable_sizes(
    api: Api, reader: PodReader, wanted: Iterable[tuple[str, Source]]
) -> dict[tuple[str, Source], Size | None]:
    """For a command, which answers as well as its user's rights allow."""
    sizes, failing, left = {}, set(), iter(list(wanted))

    async def work() -> None:
        for namespace, source in left:
            try:
                if (namespace, source.resource) not in failing:
                    sizes[namespace, source] = await look_up(api, reader, namespace, source)
            except ApiError:
                failing.add((namespace, source.resource))

    await asyncio.gather(*(work() for _ in range(AT_ONCE)))
    return sizes
