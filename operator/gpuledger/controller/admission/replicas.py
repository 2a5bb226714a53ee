"""The addresses at which the API server tries the replicas, one after another.

It never repeats a failed call, and a Service goes on listing a dead replica for a while. So each address has a webhook
of its own, and no single replica is behind both of the first two.
"""

import asyncio
import ssl
from collections.abc import Sequence
from urllib.parse import urlsplit

from gpuledger.kube.admission import operator_pods
from gpuledger.kube.api import MERGE, Api, pod_path
from gpuledger.model.names import HOME_NAMESPACE

SERVICES = ("gpuledger-a", "gpuledger-b", "gpuledger")
"""The first two each select one half of the replicas, by this label."""
HALF = "gpuledger.io/half"
_ANSWER_SECONDS = 2


async def split_in_halves(api: Api) -> None:
    """By age, so that a lone replica is in the half that is tried first, and a new one moves no other."""
    staying = [pod["metadata"] for pod in await operator_pods(api) if "deletionTimestamp" not in pod["metadata"]]
    for index, pod in enumerate(sorted(staying, key=lambda pod: (pod["creationTimestamp"], pod["name"]))):
        if pod["labels"].get(HALF) != (half := "ab"[index % 2]):
            await api.patch(pod_path(HOME_NAMESPACE, pod["name"]), {"metadata": {"labels": {HALF: half}}}, MERGE)


async def living(urls: Sequence[str], own: str, ca_bundle: bytes) -> list[str]:
    """Out of cluster there is no Service, so each replica adds its own URL and takes out those of the dead."""
    kept = [url for url in urls if url == own or await _answers(url, ca_bundle)]
    return kept if own in kept else [own, *kept]


async def _answers(url: str, ca_bundle: bytes) -> bool:
    parts = urlsplit(url)
    tls = ssl.create_default_context(cadata=ca_bundle.decode())
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            _, connection = await asyncio.open_connection(parts.hostname, parts.port or 443, ssl=tls)
    except OSError:
        return False
    connection.close()
    return True
