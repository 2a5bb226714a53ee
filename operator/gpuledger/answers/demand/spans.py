"""The ledger as spans of time in which some GPUs were waited for, held or present."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Select,
    Subquery,
    Text,
    and_,
    case,
    false,
    func,
    null,
    or_,
    select,
    text,
    true,
    union_all,
)
from sqlalchemy.dialects.postgresql import ARRAY, array
from sqlalchemy.sql.expression import FromClause, cast

from gpuledger.answers.sql import task_spans
from gpuledger.formats.periods import DAY, Period
from gpuledger.ledger.history import usable_gpu_states
from gpuledger.ledger.planner import fenced
from gpuledger.ledger.tables import TIMESTAMPTZ, node_lives, node_states

NO_NAME = ""
"""The key of what asks for no model, or is under no quota. None is the key of what the ledger does not know."""
MODEL_SEPARATOR = " or "


class ModelQuota(NamedTuple):
    """A quota that was for one GPU model, for the tasks that came to it in that time."""

    cluster: str
    quota: str
    model: str
    """In lower case."""
    since: datetime
    until: datetime


ModelQuotas = Sequence[ModelQuota]


def demand_spans(period: Period, cluster: str | None) -> Subquery:
    """Each GPU task waits from its creation to its node, and holds there for as long as it is charged."""
    task, life, model = task_spans.c, node_lives.c, node_states.c.gpu_model
    # Pods that share a claim hold its GPUs in turn.
    request = func.gpuledger.held_spans(task.requests).table_valued("since", "until", "gpus").lateral("request")
    lost_its_machine = func.least(life.replaced_at, case((task.exit_code.is_(None), life.deleted_at)))
    end = func.least(
        known_until(task.closed_at, task.cluster), lost_its_machine, task.valid_until, request.c.until, period.until
    )
    waiting = select(
        task.created_at.label("began"),
        func.least(task.scheduled_at, end).label("until"),
        false().label("is_held"),
        task.requested_gpu_models.label("models"),
    )
    holding = select(task.scheduled_at, end, true(), case((model.is_not(None), array([model]))))
    phase = union_all(waiting.correlate_except(), holding.correlate_except()).lateral("phase")
    machines = task_spans.outerjoin(node_states, node_states.c.id == task.node_state_id).outerjoin(
        node_lives, life.id == node_states.c.life_id
    )
    since = func.greatest(phase.c.began, task.valid_from, request.c.since).label("since")
    gpus = func.coalesce(request.c.gpus, task.gpus).label("gpus")
    counts_from = func.greatest(phase.c.began, task.valid_from).label("counts_from")
    # In three parts, so that each has an index that reads little, however long ago the period was.
    overlapping = or_(
        task.closed_at.between(period.since, cast(period.until, TIMESTAMPTZ) + DAY),
        task.closed_at.is_(None),
        and_(task.closed_at - task.created_at > text("'1 day'"), task.closed_at > period.since),
    )
    return (
        select(*task["cluster", "project", "quotas", "requested_gpu_models", "wait_reason"], gpus, since, phase)
        .add_columns(counts_from)
        .select_from(machines.outerjoin(request, true()).join(phase, true()))
        .where(gpus > 0, task.created_at < period.until, overlapping, _in(cluster, task_spans))
        .where(phase.c.began.is_not(None), since < phase.c.until, phase.c.until > period.since)
        .subquery("demand_spans")
    )


def known_until(end: ColumnElement[Any], cluster: ColumnElement[str]) -> ColumnElement[Any]:
    """What is open in a cluster that is no longer heard from counts only up to when it last was."""
    return func.coalesce(end, func.gpuledger.silent_since(cluster))


def keys_of(spans: FromClause, by: str, model_quotas: ModelQuotas) -> ColumnElement[Any]:
    """The key of each line that a task's span counts in. Only by quota can there be several."""
    span = spans.c
    if by == "project":
        return func.nullif(span.project, NO_NAME)
    if by == "gpu-model":
        return func.array_to_string(span.models, MODEL_SEPARATOR)
    # A row names every quota that ever covered it, but one for a model covers only the time of that model.
    quotas: ColumnElement[Any] = span.quotas
    if model_quotas:
        quotas = _without_other_models(spans, model_quotas)
    unknown = cast(array([null()]), ARRAY(Text))
    return func.unnest(case((span.quotas.is_(None), unknown), else_=func.coalesce(func.nullif(quotas, []), [NO_NAME])))


def _without_other_models(spans: FromClause, model_quotas: ModelQuotas) -> ColumnElement[Any]:
    span = spans.c
    models = func.coalesce(span.models, span.requested_gpu_models)
    lowered = func.string_to_array(func.lower(func.array_to_string(models, "\n")), "\n")
    rules = func.unnest(*map(list, zip(*model_quotas, strict=True))).table_valued(*ModelQuota._fields)
    rule = rules.render_derived().c
    applies = (rule.cluster == span.cluster, rule.since <= span.counts_from, span.counts_from < rule.until)
    others = select(rule.quota).where(*applies, rule.model != func.all(lowered))
    kept = select(func.unnest(span.quotas)).correlate(spans).except_(others.correlate(spans))
    return func.array(kept.scalar_subquery())


def machine_spans(period: Period, cluster: str | None) -> Subquery:
    """Nodes' usable GPUs. Before a node's history of those begins, or if it has none, its GPUs are taken as usable."""
    usable = _usable_states(period, cluster).c
    recorded = select(
        usable.cluster,
        usable.gpu_model,
        usable.gpus,
        usable.valid_from.label("since"),
        func.least(known_until(usable.valid_until, usable.cluster), period.until).label("until"),
        false().label("is_assumed"),
    )
    spans = union_all(recorded, _assumed_spans(period, cluster)).subquery()
    within = (spans.c.since < spans.c.until, spans.c.until > period.since)
    return select(spans).where(spans.c.gpus > 0, *within).subquery("machine_spans")


def _usable_states(period: Period, cluster: str | None) -> Subquery:
    """As in the view `usable_gpus`, which works through the whole history whatever is asked of it."""
    life, state = node_lives.c, usable_gpu_states.c
    ids = select(func.unnest(func.array_append(life.former_ids, life.id))).where(*_alive(period, cluster))
    own_end = func.lead(state.valid_from).over(partition_by=state.id, order_by=state.version).label("own_end")
    own = select(usable_gpu_states, own_end).where(state.id == func.any(func.array(ids.scalar_subquery()))).subquery().c
    later = {"partition_by": (own.cluster, own.name), "order_by": (own.version.desc(), own.id), "rows": (None, -1)}
    # A node is read only for periods in which it lived, so no state may count beyond its end.
    gone = select(life.deleted_at).where(life.id == own.id).scalar_subquery()
    until = func.least(own.own_end, gone, func.min(own.valid_from).over(**later)).label("valid_until")  # type: ignore[arg-type]
    return select(*own["cluster", "gpu_model", "gpus", "valid_from"], until).where(own.gpus.is_not(None)).subquery()


def _assumed_spans(period: Period, cluster: str | None) -> Select[Any, Any, Any, Any, Any, bool]:
    life, state = node_lives.c, node_states.c
    its_own = usable_gpu_states.c.id == func.any(func.array_append(life.former_ids, life.id))
    own_states = fenced(select(usable_gpu_states.c.valid_from).where(its_own).correlate(node_lives)).lateral()
    history = select(func.min(own_states.c.valid_from).label("began")).lateral()
    is_first = func.lag(state.version).over(order_by=state.version).is_(None)
    since = case((is_first, func.coalesce(life.created_at, state.seen_at)), else_=state.seen_at)
    until = func.lead(state.seen_at).over(order_by=state.version)
    facts = select(state.gpu_model, state.node_gpus, since.label("since"), until.label("until"))
    states = facts.where(state.life_id == life.id).correlate(node_lives).lateral()
    end = func.least(states.c.until, known_until(life.deleted_at, life.cluster), history.c.began, period.until)
    return (
        select(life.cluster, states.c.gpu_model, states.c.node_gpus, states.c.since, end, true())
        .select_from(node_lives.join(history, true()).join(states, true()))
        .where(*_alive(period, cluster))
    )


def _alive(period: Period, cluster: str | None) -> tuple[ColumnElement[bool], ...]:
    born, gone = node_lives.c["created_at", "deleted_at"]
    return or_(gone > period.since, gone.is_(None)), or_(born < period.until, born.is_(None)), _in(cluster, node_lives)


def _in(cluster: str | None, rows: FromClause) -> ColumnElement[bool]:
    return true() if cluster is None else rows.c.cluster == cluster
