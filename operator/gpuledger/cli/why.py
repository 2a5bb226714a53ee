"""`gpuledger why`."""

import asyncio
import time

from gpuledger.answers.causes import cause_of
from gpuledger.answers.history.runs import runs_named
from gpuledger.answers.history.tasks import last_named
from gpuledger.answers.live import one_namespace
from gpuledger.answers.live.estimates.forecasts import Forecast
from gpuledger.answers.live.evicted import eviction_of
from gpuledger.answers.live.queue import Waiter, waiters
from gpuledger.answers.live.targets import NoSuchPod, Wanted, reachable, wanted_by
from gpuledger.answers.live.why import Blocker, Why, job_of, most_telling, subject_of
from gpuledger.answers.live.why import why as why_in
from gpuledger.cli.common import filters
from gpuledger.cli.common.cluster import (
    NAMES_SECONDS,
    answering_api,
    names_and_ids,
    overrides_of,
    pod_reader,
    visible_cluster,
    with_forecasts,
)
from gpuledger.cli.common.database import reading_ledger
from gpuledger.cli.common.held_pods import RunOrPod, RunUser, RunWorkflow
from gpuledger.cli.common.options import (
    DatabaseUrl,
    GpuDeviceClasses,
    GpuResourceNames,
    ReserveAfterOverride,
)
from gpuledger.cli.common.output import Output, print_data, print_json, say
from gpuledger.cli.common.pod_columns import CLAIM, GPUS, NAMESPACE, POD, TEAM, USER, WAITED, print_section
from gpuledger.errors import UserError
from gpuledger.formats.export import plain
from gpuledger.formats.tables import Column
from gpuledger.formats.wording import counted, span, when
from gpuledger.model.engines.clock import Timeout
from gpuledger.model.operator_settings import Overrides

ROWS_IN_WHY = 10

_HOLDERS = (
    *(NAMESPACE, POD, USER, GPUS),
    Column("STATE", lambda holder: f"stuck: {cause_of(holder.stuck).words}" if holder.stuck else holder.state),
    Column("HELD FOR", lambda holder: span(holder.held_seconds), right=True),
    *(TEAM, CLAIM),
)


def why(
    target: RunOrPod,
    namespace: filters.Namespace = None,
    user: RunUser = None,
    workflow: RunWorkflow = None,
    output: Output = "table",
    reserve_after: ReserveAfterOverride = None,
    gpu_resources: GpuResourceNames = None,
    gpu_device_classes: GpuDeviceClasses = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Explain why a run or a pod is Queued: the quota, who holds its GPUs, what is ahead, and when it may start.

    For a waiting or running pod, it also says what could evict it. Of a run, it explains the pod that is first in line.

    Examples:
      gpuledger why TrainFlow/1842
      kubectl gpuledger why train-8 -n team-a -o json
    """
    wanted = wanted_by(target, namespace, user, workflow)
    try:
        found = asyncio.run(_read(wanted, overrides_of(reserve_after, gpu_resources, gpu_device_classes), database_url))
    except NoSuchPod as error:
        raise UserError(_end_of(wanted, database_url, str(error))) from None
    if output == "table":
        _print_why(found)
    elif output == "json":
        print_json(_row(found))
    else:
        lists = {
            "blockers": [each.quota for each in found.blockers],
            "holders": [f"{each.namespace}/{each.pod_name}" for each in found.holders],
            "ahead": [f"{each.namespace}/{each.pod_name}" for each in found.ahead],
            "timeouts": [_timeout(each) for each in found.timeouts],
            "budgets": [each.message for each in found.outlook.budgets],
            "quota_timeouts": [each.message for each in found.outlook.quota_timeouts],
        }
        row = (
            _row(found)
            | {"run": found.run and str(found.run)}
            | {key: "; ".join(items) for key, items in lists.items()}
        )
        print_data(output, list(row), [row])


async def _read(wanted: Wanted, flags: Overrides, database_url: str | None) -> Why:
    names, _ids = names_and_ids(database_url, None)
    async with answering_api() as api:
        found, run = await subject_of(api, await pod_reader(api, flags), await reachable(api, wanted))
        cluster = await visible_cluster(api, found[0].pod.namespace, flags, names)
        if isinstance(cluster, one_namespace.OneNamespace):
            body = most_telling(found, line := one_namespace.queue(cluster).waiting)
            return one_namespace.why(cluster, line, body, await job_of(api, body))._replace(run=run)
        body = most_telling(found, line := list(waiters(cluster, cluster.state.explain().line_up())))
        line = await with_forecasts(api, cluster, line, database_url, body["metadata"]["uid"])
        return why_in(cluster, line, body, await job_of(api, body))._replace(run=run)


def _row(found: Why) -> dict[str, object]:
    row: dict[str, object] = dict.fromkeys(Waiter._fields) | plain(found.waiter or {}) | plain(found)
    del row["waiter"], row["outlook"]
    # Those of pools go last, so that the other columns of a CSV file are where they always were.
    of_pools = {name: row.pop(name) for name in Waiter._fields[Waiter._fields.index("pool") :]}
    latest = {name: row.pop(name, None) or of_pools.pop(name, None) for name in ("run", *Forecast._fields)}
    return row | of_pools | dict(plain(found.outlook)) | latest


def _end_of(wanted: Wanted, database_url: str | None, otherwise: str) -> str:
    """What became of the latest pod or run of that name, which is gone."""
    if not database_url:
        return otherwise
    name = wanted.name
    try:
        with reading_ledger(database_url, deadline=NAMES_SECONDS) as connection:
            task = last_named(connection, name, wanted.namespace) if name else None
            evicted = task and eviction_of(connection, task.id)
            runs = runs_named(connection, wanted.run) if wanted.run and not task else []
    except UserError as error:
        return f"{otherwise} The ledger could not be asked what became of it. {error}"
    for run in runs:
        if wanted.namespace in (None, run.namespace) and wanted.workflow in (None, run.workflow) and run.is_over:
            cause = f": {run.why.words}" if run.why else ""
            started = f"{run.distinct_started:,} of {counted(run.distinct_tasks, 'task')} started"
            return f"Run {run.run_id} in {run.namespace} has no pod left ({run.outcome}). {started}{cause}."
    if evicted:
        return (
            f"{evicted.namespace}/{name} is gone: gpuledger evicted it from cluster {evicted.cluster} at "
            f"{when(evicted.at)} UTC ({evicted.reason}). {evicted.message}"
        )
    if not (task and task.is_over and task.why):
        return otherwise
    ended = "It ended" if task.started_at else "It never started"
    remedy = f"What to do: {task.why.remedy}." if task.why.remedy else None
    return " ".join(
        filter(None, (f"{task.namespace}/{name} is gone. {ended}: {task.why.words}.", task.cause_message, remedy))
    )


def _print_why(found: Why) -> None:
    if found.run:
        say(str(found.run))
    if not (waiter := found.waiter):
        say(f"{found.namespace}/{found.pod_name} is not Queued. {found.message}")
        for line in found.outlook.sentences():
            say(line)
        return
    place = f', at position {waiter.position} in GpuQuota "{waiter.quota}"' if waiter.position else ""
    say(f"{found.namespace}/{found.pod_name} has been Queued for {span(waiter.queued_seconds)}{place}.")
    for line in [_blocker(each) for each in found.blockers] or [found.message]:
        say(line)
    forecast = Forecast(waiter.start_estimate, waiter.no_estimate_because, waiter.starts_now_with)
    if outlook := [*filter(None, [str(forecast), waiter.advice]), *found.outlook.sentences()]:
        print()
    for line in outlook:
        say(line)
    if found.holders:
        print_section("Holding those GPUs:", _HOLDERS, found.holders, ROWS_IN_WHY)
    if found.ahead:
        print_section("Ahead of it:", (NAMESPACE, POD, USER, GPUS, WAITED, TEAM, CLAIM), found.ahead, ROWS_IN_WHY)
    print()
    for line in [_timeout(each) for each in found.timeouts] or ["No known engine time-out runs while it waits."]:
        say(line)


def _blocker(blocker: Blocker) -> str:
    if blocker.reason == "budget":
        return blocker.message
    which = (
        "which waits within its team's guarantee" if blocker.reason == "guarantee" else "a group or larger pod ahead"
    )
    booked = f", and {blocker.booked_gpus} booked by groups" if blocker.booked_gpus else ""
    kept = f" Free GPUs are kept for {blocker.reserved_for}, {which}." if blocker.reserved_for else ""
    return f"{blocker.message} In use: {blocker.used_gpus} of {blocker.limit_gpus}{booked}.{kept}"


def _timeout(timeout: Timeout) -> str:
    if not timeout.expires_at:
        return f"{timeout.setting}, if set, runs while it waits. Then {timeout.effect}."
    left = timeout.expires_at.timestamp() - time.time()
    if timeout.basis == "default":
        end = f"runs out in {span(left)}" if left > 0 else f"would have run out {span(-left)} ago"
        return f"At its default, {timeout.setting} {end}. Then {timeout.effect}."
    return f"{timeout.setting} runs out in {span(max(left, 0))}. Then {timeout.effect}."
