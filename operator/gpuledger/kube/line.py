"""Places in line, which the leader keeps in a ConfigMap for those who cannot see the pods ahead of theirs.

Anyone may read it, so it names no pod and no quota. A place is found by someone who knows both.
"""

from collections.abc import Iterable
from hashlib import blake2b
from itertools import islice

from gpuledger.kube.api import NAMESPACES, Api, ignoring
from gpuledger.model.names import HOME_NAMESPACE
from gpuledger.model.pods.pod import Pod

LINE = f"{NAMESPACES}/{HOME_NAMESPACE}/configmaps/gpuledger-line"
MAX_PLACES = 40_000
"""A ConfigMap holds 1 MiB."""


def as_text(places: Iterable[tuple[str, str, int]]) -> str:
    """Each is a pod's UID, a quota that holds it, and its position there."""
    return "".join(f"{_key(uid, quota)} {position}\n" for uid, quota, position in islice(places, MAX_PLACES))


class Line:
    def __init__(self, text: str = "") -> None:
        words = text.split()
        self._positions = dict(zip(words[::2], words[1::2], strict=False))

    def position(self, pod: Pod) -> int | None:
        """In the quota that its mark names."""
        found = self._positions.get(_key(pod.uid, pod.queued_in or ""), "")
        return int(found) if found.isdecimal() else None


async def read_line(api: Api) -> Line:
    """Empty where the manifests are those of an earlier release."""
    with ignoring(403, 404):
        return Line(((await api.get(LINE)).get("data") or {}).get("places", ""))
    return Line()


def _key(uid: str, quota: str) -> str:
    return blake2b(f"{uid}/{quota}".encode(), digest_size=6).hexdigest()
