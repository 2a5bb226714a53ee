"""The writes to a pod, as strategic merge patches."""

from gpuledger.model import engines, names
from gpuledger.model.dra.claim_totals import tolerations_at_release
from gpuledger.model.pods.actions import Signature, seal_of
from gpuledger.model.pods.charge import Charge, ClaimedGpus
from gpuledger.model.pods.constraints import Constraints
from gpuledger.model.pods.pinning import REQUIRED
from gpuledger.model.pods.pod import Pod
from gpuledger.model.requirements import Requirement
from gpuledger.model.values import Json, rfc3339, rfc3339_micro


def release(
    pod: Pod, charge: Charge, now: float, by_hand: Signature | None = None, pin: tuple[Requirement, ...] = ()
) -> Json:
    """Fails if the pod has changed since, so that no pod is let go while it shows a mark."""
    spec: Json = {"schedulingGates": [{"name": names.GATE, "$patch": "delete"}]}
    if pin:
        terms = (pod.footprint.constraints or Constraints()).narrowed_terms(pin)
        spec["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
    if pod.claimed and pod.claimed.is_for_gpus:
        charge = charge._replace(claimed=ClaimedGpus(pod.claimed.gpus, pod.claimed.is_fixed))
        spec |= {"tolerations": tolerations} if (tolerations := tolerations_at_release(pod)) else {}
    annotations = _charged(pod, charge.to_text()) | {names.RELEASED_AT: rfc3339(now)}
    if by_hand:
        annotations |= {names.RELEASED_BY: by_hand.actor, names.RELEASE_REASON: by_hand.reason}
    return {"metadata": _as_seen(pod) | {"annotations": annotations}, "spec": spec}


def disown_affinity(metadata: Json) -> Json | None:
    """Or its author's next server-side apply would conflict with our pin, before admission could put that back."""
    writers = metadata.get("managedFields") or ()
    if not any(each.get("operation") == "Apply" for each in writers):
        return None
    others = [each for each in writers if each["operation"] == "Apply" or "f:affinity" not in str(each.get("fieldsV1"))]
    return {"metadata": {"uid": metadata["uid"], "managedFields": others}}


def bump(pod: Pod, signature: Signature, now: float) -> Json:
    """Fails if the pod has changed since, so that the charge of a released pod is never replaced."""
    annotations = _charged(pod, seal_of(pod.uid)) | {
        names.BUMPED_AT: rfc3339_micro(now),
        names.BUMPED_BY: signature.actor,
        names.BUMP_REASON: signature.reason,
    }
    return {"metadata": _as_seen(pod) | {"annotations": annotations}}


def cancel(pod: Pod, signature: Signature | None, now: float) -> Json:
    """Without a signature, it withdraws one."""
    values = (rfc3339_micro(now), *signature) if signature else (None, None, None)
    keys = (names.CANCELLED_AT, names.CANCELLED_BY, names.CANCEL_REASON)
    return {"metadata": {"uid": pod.uid, "annotations": dict(zip(keys, values, strict=True))}}


def recharge(pod: Pod, charge: Charge) -> Json:
    return {"metadata": {"uid": pod.uid, "annotations": _charged(pod, charge.to_text())}}


def mark(pod: Pod, message: str, reason: str, quota: str | None, *, keep_gated_reason: bool = False) -> Json:
    """kubectl prints `status.reason` only if PodScheduled's reason is no longer SchedulingGated."""
    printed = "SchedulingGated" if keep_gated_reason else names.QUEUED
    conditions = [
        {"type": "PodScheduled", "status": "False", "reason": printed, "message": message},
        {"type": names.WAIT_CONDITION, "status": "True", "reason": reason, "message": quota or ""},
    ]
    if engines.shows_only_unschedulable(pod.labels):
        # On PodScheduled, this reason would make autoscalers buy a node.
        shown = {"type": names.QUEUED_CONDITION, "status": "True", "reason": "Unschedulable", "message": message}
        conditions.append(shown)
    status = {"reason": names.QUEUED, "message": message, "conditions": conditions}
    # After a release that failed. The scheduler keeps a named node even for a gated pod.
    return _status_as_seen(pod, status | {"nominatedNodeName": None} if pod.nominated else status)


def unmark(pod: Pod, nominee: str | None = None) -> Json:
    ours = (names.QUEUED_CONDITION, names.WAIT_CONDITION)
    status: Json = {"conditions": [{"type": kind, "$patch": "delete"} for kind in ours]}
    if pod.queued_message:  # Otherwise the reason is already another's, such as Evicted.
        status |= {"reason": None, "message": None}
    if pod.is_gated and nominee != pod.nominated:
        status["nominatedNodeName"] = nominee
    return _status_as_seen(pod, status)


def touch(pod: Pod, now: float) -> Json:
    """Gives a held pod a new version, and changes nothing that anyone acts on."""
    return _status_as_seen(pod, {"conditions": [{"type": "PodScheduled", "lastProbeTime": rfc3339(now)}]})


def _charged(pod: Pod, charge: str) -> Json:
    """A charge vouches for the annotations beside it, so those that were not proven go as it comes."""
    return dict.fromkeys(pod.unproven) | {names.CHARGE: charge}


def _status_as_seen(pod: Pod, status: Json) -> Json:
    """Fails if the pod has changed since, so that no mark lands after a release."""
    return {"metadata": _as_seen(pod), "status": status}


def _as_seen(pod: Pod) -> Json:
    """With the UID too, as names are reused."""
    return {"uid": pod.uid, "resourceVersion": str(pod.version)}
