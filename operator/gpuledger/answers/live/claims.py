"""Lists DRA's objects, for the commands that read the cluster once."""

from gpuledger.kube.api import CLAIM_TEMPLATES, CLAIMS, DEVICE_CLASSES, SLICES, Api, ApiError
from gpuledger.model.dra.claim_book import ClaimBook, key_of
from gpuledger.model.dra.claims import read_claim, read_template
from gpuledger.model.dra.devices import read_device_class, read_slice
from gpuledger.model.dra.inventory import Inventory
from gpuledger.model.operator_settings import OperatorSettings


async def read_claim_book(api: Api, settings: OperatorSettings) -> ClaimBook | None:
    """None where the cluster has no such API. Without the right to list claims, pods count as their charges say."""
    inventory = Inventory(settings.conventions.gpu_device_classes)
    book = ClaimBook(inventory, settings.tolerations)
    try:
        async for body in api.items(DEVICE_CLASSES):
            inventory.set_class(body["metadata"]["name"], read_device_class(body))
        async for body in api.items(SLICES):
            inventory.set_slice(body["metadata"]["name"], read_slice(body))
        for path, read in ((CLAIM_TEMPLATES, read_template), (CLAIMS, read_claim)):
            async for body in api.items(path):
                key = key_of(body["metadata"]["namespace"], body["metadata"]["name"], template=path != CLAIMS)
                book.set_claim(key, read(body))
    except ApiError as error:
        if error.status == 404:
            return None
        if error.status != 403:
            raise
        book.refused_to = "you"
    return book
