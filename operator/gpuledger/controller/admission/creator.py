"""Writes who created a GPU pod or Job, as JSON patches."""

import re

from gpuledger.model import names
from gpuledger.model.values import Json

NOT_A_PERSON = r"^(system|eks):|[.]gserviceaccount[.]com$|^(aksService|hcpService|masterclient)$"
"""Kubernetes' own accounts, and those of EKS, Google Cloud and AKS. manifests/base/protection.yaml spells it too."""
_KEY = names.CREATED_BY.replace("/", "~1")


def signed(body: Json, user: Json) -> list[Json]:
    """For a new pod or Job. What a controller creates keeps the name that its template gave it."""
    return _set_creator(body, user["username"]) if _is_by_a_person(body, user) else []


def kept(job: Json, stored: Json) -> list[Json]:
    """A Job's template cannot change, so applying its file again would fail if that dropped or replaced the name."""
    creator = _annotations(stored["spec"]["template"]).get(names.CREATED_BY)
    return _set_creator(job, creator) if creator is not None else []


def _is_by_a_person(body: Json, user: Json) -> bool:
    """A controller may run with the superuser's credentials. Anyone else could name an owner to pass for one."""
    if "system:masters" in user.get("groups", ()) and "ownerReferences" in body["metadata"]:
        return False
    return "username" in user and not re.search(NOT_A_PERSON, user["username"])


def _set_creator(body: Json, creator: str) -> list[Json]:
    template = body["spec"].get("template")
    pod, path = (template, "/spec/template/metadata") if template else (body, "/metadata")
    if _annotations(pod).get(names.CREATED_BY) == creator:
        return []
    if _annotations(pod):
        return [{"op": "add", "path": f"{path}/annotations/{_KEY}", "value": creator}]
    # The API server always sends `metadata`, even if it is empty.
    return [{"op": "add", "path": f"{path}/annotations", "value": {names.CREATED_BY: creator}}]


def _annotations(pod: Json) -> dict[str, str]:
    return (pod.get("metadata") or {}).get("annotations") or {}
