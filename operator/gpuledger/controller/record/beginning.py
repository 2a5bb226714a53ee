"""When the record began, kept on the Lease. That tells a database which was emptied or replaced from a first one."""

from gpuledger.kube.api import Api
from gpuledger.kube.lease import LEASE
from gpuledger.ledger.writer import Writer
from gpuledger.model.values import Json, rfc3339_micro, seconds

RECORDED_SINCE = "gpuledger.io/recorded-since"


async def recorded_since(api: Api) -> float | None:
    metadata = (await api.find(LEASE) or {}).get("metadata", {})
    return seconds(metadata.get("annotations", {}).get(RECORDED_SINCE))


def note_beginning(annotations: Json, writer: Writer) -> None:
    if writer.migrated.is_set() and (checkpoint := writer.pods.checkpoint):
        since = writer.inherited_since or checkpoint.unbroken_since or checkpoint.seen_at
        annotations.setdefault(RECORDED_SINCE, rfc3339_micro(since))
