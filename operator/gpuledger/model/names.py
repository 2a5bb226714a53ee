"""The public names that gpuledger reads and writes on Kubernetes objects and metrics."""

GATE = "gpuledger.io/quota"
PROJECT = "gpuledger.io/project"
USER = "gpuledger.io/user"
RUN = "gpuledger.io/run"
WORKFLOW = "gpuledger.io/workflow"
CREATED_BY = "gpuledger.io/created-by"
EXEMPT = "gpuledger.io/exempt"
GROUP = "gpuledger.io/group"
GROUP_SIZE = "gpuledger.io/group-size"
GROUP_GPUS = "gpuledger.io/group-gpus"
RELEASED_AT = "gpuledger.io/released-at"
CHARGE = "gpuledger.io/charge"
EVICTABLE = "gpuledger.io/evictable"
BUMPED_AT = "gpuledger.io/bumped-at"
BUMPED_BY = "gpuledger.io/bumped-by"
BUMP_REASON = "gpuledger.io/bump-reason"
RELEASED_BY = "gpuledger.io/released-by"
RELEASE_REASON = "gpuledger.io/release-reason"
SETTINGS = "gpuledger.io/settings"

OTHER_GATE = "other-gate"
QUEUED = "Queued"
QUEUED_CONDITION = "gpuledger.io/Queued"
WAIT_CONDITION = "gpuledger.io/Waits"
"""Its reason is the queue's own, and its message is the name of the quota, if any, in which the pod waits."""
REFUSED = "The API server refused its release, so it is out of line until a trial succeeds."
"""How such a pod's message begins. The rest is in the API server's words."""

AWAITS_CLAIM = "Waiting for the ResourceClaim"
"""How the message begins of a pod whose claim is missing, or is queued for by another pod."""

TASK_INFO_LABELS = ("namespace", "pod", "engine", "project", "username", "workflow", "run_id", "step", "node")

HOME_NAMESPACE = "gpuledger-system"
SYSTEM_NAMESPACES = ("kube-system", HOME_NAMESPACE)
"""Their pods are never held or evicted."""
