"""The public names that gpuledger reads and writes on Kubernetes objects."""

GATE = "gpuledger.io/quota"
PROJECT = "gpuledger.io/project"
USER = "gpuledger.io/user"
EXEMPT = "gpuledger.io/exempt"
GROUP = "gpuledger.io/group"
GROUP_SIZE = "gpuledger.io/group-size"
RELEASED_AT = "gpuledger.io/released-at"
CHARGE = "gpuledger.io/charge"

QUEUED = "Queued"
QUEUED_CONDITION = "gpuledger.io/Queued"

HOME_NAMESPACE = "gpuledger-system"
