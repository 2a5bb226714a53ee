"""`gpuledger queue`."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from gpuledger.answers.live import one_namespace
from gpuledger.answers.live.evicted import Evicted, merged, recently_evicted
from gpuledger.answers.live.queue import IF_IT_STAYS, Overview, QuotaUse, Turn, Waiter, as_a_tree
from gpuledger.answers.live.queue import queue as queue_of
from gpuledger.answers.sql import Scope
from gpuledger.cli.common import filters
from gpuledger.cli.common.cluster import (
    NAMES_SECONDS,
    NO_LEDGER,
    answering_api,
    names_and_ids,
    overrides_of,
    visible_cluster,
    with_forecasts,
)
from gpuledger.cli.common.database import reading_ledger
from gpuledger.cli.common.options import DatabaseUrl, GpuDeviceClasses, GpuResourceNames, ReserveAfterOverride
from gpuledger.cli.common.output import Output, note, print_json, print_table, remark, say, screen_width, show
from gpuledger.cli.common.pod_columns import CLAIM, GPUS, NAMESPACE, POD, TEAM, USER, WAITED, print_section
from gpuledger.errors import UserError
from gpuledger.formats.tables import Column
from gpuledger.formats.wording import counted, since, some_of, span

EVICTIONS_SHOWN = STUCK_SHOWN = QUOTAS_SHOWN = NODE_NOTES_SHOWN = 10
PODS_SHOWN = 100
LONG_QUEUE = 10
"""With more pods than this, the longest wait is named first."""

_WAITERS = (
    Column("QUOTA", lambda waiter: waiter.quota),
    Column("POSITION", lambda waiter: waiter.position, right=True),
    *(NAMESPACE, POD, USER, GPUS, WAITED, TEAM, CLAIM),
    Column("REASON", lambda waiter: waiter.reason),
    Column("START (UTC)", lambda waiter: waiter.start_estimate and waiter.start_estimate.in_brief, hide_empty=True),
    Column("NOW WITH", lambda waiter: ", ".join(waiter.starts_now_with or ()) or None, spare=4, hide_empty=True),
)
_QUOTAS = (
    Column("QUOTA", lambda use: "  " * len(use.pools) + use.quota + ("" if use.enforced else " (Observe)")),
    Column("POOL", lambda use: use.pool, spare=1, hide_empty=True),
    Column("USED", lambda use: f"{use.used_gpus}/{use.limit_gpus}", right=True),
    Column("GUARANTEED", lambda use: use.guaranteed_gpus, right=True, hide_empty=True),
    Column("BORROWED", lambda use: use.borrowed_gpus, right=True, hide_empty=True),
    Column("BOOKED", lambda use: use.booked_gpus or None, right=True, hide_empty=True),
    Column("QUEUED PODS", lambda use: use.queued_pods, right=True),
    Column("QUEUED GPUS", lambda use: use.queued_gpus, right=True),
    Column("BUDGET (GPU-H)", lambda use: _budget(use), hide_empty=True),
)
_EVICTED = (
    Column("AGO", lambda row: since(row.at, datetime.now(UTC)), right=True),
    Column("CLUSTER", lambda row: row.cluster, spare=3, hide_empty=True),
    *(NAMESPACE, POD, USER, GPUS),
    Column("REASON", lambda row: row.reason + (" (stopping)" if row.stopping else "")),
)
_STUCK = (
    *(NAMESPACE, POD, USER, GPUS),
    Column("HELD FOR", lambda row: span(row.held_seconds), right=True),
    Column("WHY", lambda row: row.why.words),
    Column("WHAT TO DO", lambda row: row.why.remedy, spare=3, hide_empty=True),
)
_UNCOVERED = (
    *(NAMESPACE, Column("PROJECT", lambda holding: holding.project), USER),
    *(Column("PODS", lambda holding: holding.pods, right=True), GPUS),
)


def queue(
    namespace: filters.Namespace = None,
    all_namespaces: Annotated[bool, typer.Option("--all-namespaces", "-A", help="The default.")] = False,
    user: filters.User = None,
    quota: Annotated[str | None, typer.Option(help="Only pods that wait for this quota.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=0, help="At most this many pods in a table; 0 for all. On a terminal, 100.")
    ] = None,
    output: Output = "table",
    reserve_after: ReserveAfterOverride = None,
    gpu_resources: GpuResourceNames = None,
    gpu_device_classes: GpuDeviceClasses = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Show who is waiting, in which place and why, what is stuck or was evicted, and the GPU use that no quota covers.

    Examples:
      gpuledger queue
      kubectl gpuledger queue -n team-a --user user-a
    """
    flags = overrides_of(reserve_after, gpu_resources, gpu_device_classes)

    names, ids = names_and_ids(database_url, user)

    async def read() -> tuple[Overview, bool, str]:
        async with answering_api() as api:
            cluster = await visible_cluster(api, namespace, flags, names)
            if isinstance(cluster, one_namespace.OneNamespace):
                return one_namespace.queue(cluster), False, f" of namespace {cluster.name}"
            whole = queue_of(cluster)
            whole = whole._replace(waiting=await with_forecasts(api, cluster, whole.waiting, database_url))
            return whole, any(each.evicts for each in cluster.state.quotas.values()), ""

    whole, may_evict, here = asyncio.run(read())

    def wanted(row: Any) -> bool:
        is_theirs = (all_namespaces or namespace in (None, row.namespace)) and (user is None or row.username in ids)
        return is_theirs and (not quota or quota in row.quotas)

    evicted = merged(whole.evicted, _recorded_evictions(database_url, user) if database_url and may_evict else [])
    found = Overview(
        [use for use in whole.quotas if quota in (None, *use.path)],
        list(filter(wanted, whole.waiting)),
        [] if quota else list(filter(wanted, whole.uncovered)),
        list(filter(wanted, evicted)),
        list(filter(wanted, whole.unready)),
    )
    if quota and whole.quotas and not found.quotas:
        hint = f"No quota is named {quota}. `kubectl get gpuquota` lists them."
    elif whole.waiting:
        hint = f"None of the {counted(len(whole.waiting), 'waiting pod')} matches. Leave out the filters to see them."
    else:
        hint = f"No pod{here} is waiting for a quota. For one that does not start, try `gpuledger why POD`."
    if output == "table":
        limit = limit if limit is not None else PODS_SHOWN if screen_width() else 0
        only_theirs = bool(user or namespace) and not all_namespaces
        _print_tables(_for_a_screen(found, limit, only_theirs=only_theirs), hint, limit)
    else:
        _print_data(found, output, hint)


def _for_a_screen(found: Overview, limit: int, *, only_theirs: bool) -> Overview:
    """Of many quotas, those that the pods that were asked about wait in, the longest wait first."""
    if not limit or len(found.quotas) <= QUOTAS_SHOWN:
        return found
    longest_first = sorted(found.waiting, key=lambda waiter: -waiter.queued_seconds)
    ranks = {name: rank for rank, name in enumerate(dict.fromkeys(q for each in longest_first for q in each.quotas))}
    quotas = [use for use in found.quotas if use.quota in ranks or not only_theirs]
    shown = as_a_tree(quotas, lambda name: ranks.get(name, len(ranks)))[:QUOTAS_SHOWN]
    note(f"Showing {len(shown)} of {len(found.quotas):,} quotas, by their longest wait. Pass --limit 0 for all.")
    return found._replace(quotas=shown)


def _recorded_evictions(database_url: str, user: str | None) -> list[Evicted]:
    try:
        with reading_ledger(database_url, deadline=NAMES_SECONDS) as connection:
            return recently_evicted(connection, Scope(user=user))
    except UserError as error:
        note(f"Showing only the evictions that are under way. {error}")
        return []


def _print_data(found: Overview, output: Output, hint: str) -> None:
    """JSON has all of it, and CSV the waiting pods."""
    if output == "json":
        print_json(found)
        if not found.waiting:
            note(hint)
        return
    show(output, found.waiting, Waiter._fields, (), hint)
    _remark_on_room(found, output)
    if found.uncovered:
        note(f"{_uncovered(found)}: see -o json.")


def _print_tables(found: Overview, hint: str, limit: int) -> None:
    if len(found.waiting) > LONG_QUEUE:
        say(_longest_wait(found.waiting))
    if found.quotas:
        print_table(_QUOTAS, found.quotas)
        shown = {use.quota for use in found.quotas}
        for line in (line for use in found.quotas for line in _notes_on(use, is_top=use.pool not in shown)):
            say(line)
        print()
    show("table", _by_quota(found.waiting, limit), (), _WAITERS, hint)
    _remark_on_room(found, "table")
    _note_missing_estimates(found.waiting)
    if advice := _advice(found.waiting):
        print()
    for line in advice:
        say(line)
    if stuck := [each for each in found.unready if each.stuck]:
        print_section("Stuck, and holding GPUs:", _STUCK, stuck, STUCK_SHOWN)
    if found.evicted:
        print_section("Evicted in the last 24 hours:", _EVICTED, found.evicted, EVICTIONS_SHOWN)
    if found.uncovered:
        print_section(f"{_uncovered(found)}:", _UNCOVERED, found.uncovered)


def _note_missing_estimates(waiting: list[Waiter]) -> None:
    for cause, pods in Counter(waiter.no_estimate_because for waiter in waiting).items():
        if cause not in (None, NO_LEDGER):
            note(f"No start estimate for {counted(pods, 'pod')}: {cause}.")


def _notes_on(use: QuotaUse, *, is_top: bool) -> Iterator[str]:
    if use.turn and is_top:
        yield _turn(use.quota, use.turn)
    if use.borrowers and use.lenders:
        unused = some_of([f"{gpus:,} of {team}" for team, gpus in use.lenders])
        yield f"Guarantees that lie unused in pool {use.quota}: {unused}."
    if use.lacks_nodes:
        yield f"Pool {use.quota} is below its limit, since its nodes have only {counted(use.limit_gpus, 'usable GPU')}."
    yield from (f"{use.quota} ({kind}): {message}" for kind, message in use.warnings)


def _advice(waiting: list[Waiter]) -> list[str]:
    """Each text once. What is said of nodes is said of certain pods, so it names them."""
    general = {each.advice: each.reason for each in waiting if each.advice and each.advice != each.node_note}
    pods: dict[str, list[str]] = {}
    for each in waiting:
        if each.node_note:
            pods.setdefault(each.node_note, []).append(f"{each.namespace}/{each.pod_name}")
    on_nodes = [f"{some_of(names, 1)}: {text}" for text, names in pods.items()]
    return [*(f"{reason}: {text}" for text, reason in general.items()), *on_nodes[:NODE_NOTES_SHOWN]]


def _remark_on_room(found: Overview, output: Output) -> None:
    if any(waiter.reason == "has-room" and waiter.queued_seconds > 10 for waiter in found.waiting):
        remark(output, f"A pod with room should be released at once. {IF_IT_STAYS}")


def _uncovered(found: Overview) -> str:
    return f"No quota covers {counted(sum(holding.gpus for holding in found.uncovered), 'GPU')} in use"


def _longest_wait(waiting: list[Waiter]) -> str:
    worst = max(waiting, key=lambda waiter: waiter.queued_seconds)
    where = f' in GpuQuota "{worst.quota}"' if worst.quota else ""
    longest = f"{worst.namespace}/{worst.pod_name} has waited longest, {span(worst.queued_seconds)}{where}"
    return f"{len(waiting):,} pods wait. {longest} ({worst.why.words})."


def _by_quota(waiting: list[Waiter], limit: int) -> list[Waiter]:
    """Past the limit, those that have waited longest."""
    if limit and len(waiting) > limit:
        longest = {each.pod_uid for each in sorted(waiting, key=lambda waiter: -waiter.queued_seconds)[:limit]}
        note(f"Showing the {limit:,} longest waits. Narrow it with --user, -n or --quota, or pass --limit 0 for all.")
        waiting = [each for each in waiting if each.pod_uid in longest]
    return sorted(waiting, key=lambda waiter: (waiter.quota is None, waiter.quota))


def _turn(pool: str, turn: Turn) -> str:
    claim = "within its guarantee" if turn.claim == "guarantee" else "as a loan"
    kept = " The free GPUs are kept for it." if turn.kept else ""
    return f"Next in pool {pool}: {turn.namespace}/{turn.pod_name} of team {turn.team}, {claim}.{kept}"


def _budget(use: QuotaUse) -> str | None:
    if not (budget := use.budget):
        return None
    return f"{'/'.join(budget.figures)} a {budget.per}" + (", spent" if budget.spent else "")
