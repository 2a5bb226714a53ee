"""Objects that the operator makes itself, since they follow its settings or not every cluster serves their kind."""

from gpuledger.kube.api import MERGE, Api
from gpuledger.model.values import Json

_APPLY = "application/apply-patch+yaml"


async def keep(api: Api, path: str, stored: Json | None, wanted: Json | None, owner: Json) -> None:
    """Makes the object as `wanted`, which spells out every default, or deletes it. It goes when its `owner` does."""
    if wanted is None:
        if stored:
            await api.request("DELETE", path)
        return
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {
        key: owner["metadata"][key] for key in ("name", "uid")
    }
    metadata = {"labels": {"app.kubernetes.io/part-of": "gpuledger"}, "ownerReferences": [reference]}
    if not stored:
        # RBAC can limit creation to certain names only if it is done by applying.
        body = wanted | {"metadata": metadata | {"name": path.rpartition("/")[2]}}
        await api.request("PATCH", path, body, content_type=_APPLY, params={"fieldManager": "gpuledger"})
    elif stored | wanted != stored or stored["metadata"].get("ownerReferences") != [reference]:
        await api.patch(path, wanted | {"metadata": metadata}, MERGE)
