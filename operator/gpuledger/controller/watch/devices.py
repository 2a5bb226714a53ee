"""The four watches of DRA. They run only while the cluster serves that API and we may read it."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from gpuledger.controller.problems import report, reported
from gpuledger.controller.watch.named import Named
from gpuledger.controller.watch.position import Watch
from gpuledger.kube.access import missing_rights
from gpuledger.kube.api import CLAIM_TEMPLATES, CLAIMS, DEVICE_CLASSES, DRA, DRA_GROUP, SLICES, Api
from gpuledger.model.dra.claim_book import ClaimBook, key_of
from gpuledger.model.dra.claims import read_claim, read_template
from gpuledger.model.dra.devices import read_device_class, read_slice
from gpuledger.model.dra.inventory import Inventory
from gpuledger.model.pods.pod import Pod, PodReader
from gpuledger.model.values import Json

Record = TypeVar("Record")

CHECK_SECONDS = 60
_DOUBT_SECONDS = 5
"""A watch that has been refused for this long may have lost its API or its right."""


class Devices:
    def __init__(
        self,
        api: Api,
        reader: PodReader,
        tolerations: Sequence[Json],
        pods_changed: Callable[[Sequence[Pod]], None],
        nodes_changed: Callable[[Iterable[str] | None, int], None],
    ) -> None:
        """`nodes_changed` is given their names, or None for all, and the version of the change."""
        self._api = api
        self._reader = reader
        self._pods_changed = pods_changed
        self._nodes_changed = nodes_changed
        self.inventory = Inventory(reader.conventions.gpu_device_classes)
        self.book = ClaimBook(self.inventory, tolerations)
        self.classes = Named(Watch(api, DEVICE_CLASSES), self._set_class)
        self.slices = Named(Watch(api, SLICES), self._set_slice)
        claims = Named(Watch(api, CLAIMS), partial(self._set_claim, False))
        templates = Named(Watch(api, CLAIM_TEMPLATES), partial(self._set_claim, True))
        self.kinds = (self.classes, self.slices, claims, templates)
        self.all_watches = tuple(each.watch for each in self.kinds)
        self.are_served = False
        self.watches: tuple[Watch, ...] = ()
        """Those that are to run: all or none."""
        self._learn_resources()

    async def check(self) -> None:
        """Call it once before the webhook is registered, which must know the classes' extended resources."""
        self.are_served = await self._api.find(DRA) is not None
        may_read = self.are_served and await self._may_read()
        if not self.are_served:
            self.book.keep_only(())
        # Without the right, what is known stays counted, and a held pod with an unknown claim stays held.
        if (refused_to := None if may_read else "gpuledger") != self.book.refused_to:
            self.book.refused_to = refused_to
            self._pods_changed(self.book.review_all())
        if not may_read:
            self.watches = ()
        elif not self.watches:
            async for body in self._api.items(DEVICE_CLASSES):
                self.classes.put(body)
            for watch in self.all_watches:
                watch.start_afresh()
            self.watches = self.all_watches

    async def keep_checking(self) -> None:
        """An upgrade of the cluster can bring the API, and a rollback of our manifests can take the right away."""
        waited = 0
        while True:
            await asyncio.sleep(_DOUBT_SECONDS)
            waited += _DOUBT_SECONDS
            if any(not watch.fresh for watch in self.watches) or (not self.watches and waited >= CHECK_SECONDS):
                waited = 0
                with reported("watch"):
                    await self.check()

    async def _may_read(self) -> bool:
        rights = [(verb, DRA_GROUP, watch.resource) for watch in self.all_watches for verb in ("list", "watch")]
        if missing := await missing_rights(self._api, rights):
            report(
                "watch",
                "GPUs in new ResourceClaims are neither held nor counted, since this account may not "
                f"{', '.join(missing)}. Apply the manifests of this release.",
            )
        return not missing

    def _set_class(self, name: str, body: Json | None) -> None:
        self.inventory.set_class(name, _read(read_device_class, name, body))
        self._learn_resources()
        self._nodes_changed(None, self.classes.changed_at)
        self._pods_changed(self.book.review_all())

    def _learn_resources(self) -> None:
        """None is forgotten, since pods that were served under a name outlive its class."""
        self._reader.resources = self._reader.resources.including(self.inventory.extended_resources())

    def _set_slice(self, name: str, body: Json | None) -> None:
        self._nodes_changed(self.inventory.set_slice(name, _read(read_slice, name, body)), self.slices.changed_at)
        self._pods_changed(self.book.review_slices())

    def _set_claim(self, is_template: bool, name: str, body: Json | None) -> None:
        claim = _read(read_template if is_template else read_claim, name, body)
        namespace, _, own_name = name.partition("/")
        self._pods_changed(self.book.set_claim(key_of(namespace, own_name, template=is_template), claim))


def _read(reader: Callable[[Json], Record], name: str, body: Json | None) -> Record | None:
    try:
        return reader(body) if body else None
    except Exception as error:  # One odd object must not stop the others. A claim's parameters may be secret.
        report("read", f"Cannot read {name} of {DRA_GROUP} ({type(error).__name__}), so it is taken for absent.")
        return None
