"""All that the operator watches. Each handler passes its event to the view."""

from typing import Any

import kopf

from gpuledger.controller.watch.named import Named
from gpuledger.controller.watch.view import View


def register_handlers(registry: kopf.OperatorRegistry, view: View) -> None:
    @kopf.on.event("", "v1", "pods", registry=registry)
    async def pod_changed(event: Any, **_: Any) -> None:
        with view.pod_watch.handling(event["object"]):
            await view.see_pod(event["object"], gone=event["type"] == "DELETED")
        # kopf's wrapper of the body is a cycle, which would keep these large parts until the next collection.
        del event["object"]["spec"]
        event["object"]["metadata"].pop("managedFields", None)

    for objects in (view.namespaces, view.nodes, view.quotas, *view.devices.kinds):
        if objects.watch in view.watches:
            _register(registry, objects)


def _register(registry: kopf.OperatorRegistry, objects: Named) -> None:
    *group, version, plural = objects.watch.path.split("/")[2:]

    @kopf.on.event("".join(group), version, plural, registry=registry)
    async def changed(event: Any, **_: Any) -> None:
        objects.see(event["object"], gone=event["type"] == "DELETED")
