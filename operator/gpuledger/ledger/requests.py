"""Rows of the ledger as the queue takes them."""

from typing import NamedTuple

from sqlalchemy import Connection, or_, select

from gpuledger.ledger.coverage import read_checkpoint
from gpuledger.ledger.encoding import moment
from gpuledger.ledger.rows import Source
from gpuledger.ledger.tables import node_states, task_rows
from gpuledger.model.gpus.models import model_of_product
from gpuledger.model.pods.charge import Charge
from gpuledger.model.requests import Request


class Ended(NamedTuple):
    requests: list[Request]
    recorded_until: float
    """Those that ended later may be missing, as they are while an outage is being replayed."""


def ended_since(connection: Connection, source: Source, since: float) -> Ended:
    """Those that held GPUs."""
    checkpoint = read_checkpoint(connection, source, "pods")
    task = task_rows.c
    query = (
        select(task_rows, node_states.c.gpu_model)
        .outerjoin_from(task_rows, node_states, task.node_state_id == node_states.c.id)
        .where(task.cluster == source.cluster, task.closed_at > moment(since), task.gpus > 0)
        .where(or_(task.released_at.is_not(None), task.scheduled_at.is_not(None)), task.created_at.is_not(None))
    )
    requests = [
        Request(
            id=row.id,
            stage="ended",
            gpus=row.gpus,
            created_at=row.created_at.timestamp(),
            namespace=row.namespace,
            name=row.pod_name,
            domain=row.domain,
            user=row.username,
            labels=row.labels or {},
            gpu_models=tuple(
                map(model_of_product, (row.gpu_model,) if row.gpu_model else row.requested_gpu_models or ())
            ),
            charge=Charge(row.project, row.domain, row.username, tuple(row.quotas or ())),
            released_at=row.released_at and row.released_at.timestamp(),
            bound_at=row.scheduled_at and row.scheduled_at.timestamp(),
            ended_at=row.closed_at.timestamp(),
        )
        for row in connection.execute(query)
    ]
    return Ended(requests, checkpoint.seen_at if checkpoint else 0)
