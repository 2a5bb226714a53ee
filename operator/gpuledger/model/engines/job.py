"""A plain Job or CronJob."""

from gpuledger.model.task import PodText, Task, base_name
from gpuledger.model.values import whole

NAME = "batch.kubernetes.io/job-name"
INDEX = "batch.kubernetes.io/job-completion-index"
_FAILURES = "batch.kubernetes.io/job-index-failure-count"
KEPT = (INDEX, _FAILURES)


def read(pod: PodText) -> Task | None:
    if not (name := pod.label(NAME)):
        return None
    return Task(
        engine="job",
        workflow=base_name(name),
        run_id=name,
        attempt=whole(pod.annotation(_FAILURES)),
        map_index=whole(pod.annotation(INDEX)),
    )
