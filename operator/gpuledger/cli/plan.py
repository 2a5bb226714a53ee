"""`gpuledger plan`."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import typer

from gpuledger.answers.live.cluster import LiveCluster, NotAllowed, read_snapshot
from gpuledger.cli.common import planning
from gpuledger.cli.common.cluster import answering_api
from gpuledger.cli.common.options import listed
from gpuledger.cli.common.output import note, print_json, print_table, say
from gpuledger.cli.common.pod_columns import GPUS, NAMESPACE, print_section
from gpuledger.errors import UserError
from gpuledger.formats.tables import Column
from gpuledger.formats.wording import amount, counted, span
from gpuledger.planning.plan import Change, Plan, plan_of

CHECK_FAILED = 3
PODS_SHOWN = 50

_CHECKS: dict[str, Callable[[Plan], int]] = {
    "evictions": lambda plan: sum(not each.anyway for each in plan.evicted),
    "uncovered": lambda plan: len(plan.uncovered),
    "unmatched": lambda plan: sum(not each.anyway for each in plan.unmatched),
}


def _moved(title: str, field: str) -> Column:
    def cell(row: Any) -> object:
        old, new = getattr(row, f"before_{field}"), getattr(row, field)
        return new if old in (None, new) else f"{old} -> {'none' if new is None else new}"

    return Column(title, cell, right=True, hide_empty=True)


_QUOTAS = (
    *(Column("QUOTA", lambda row: row.quota), Column("CHANGE", lambda row: row.change)),
    *(_moved("LIMIT", "limit_gpus"), _moved("GUARANTEED", "guaranteed_gpus"), _moved("USED", "used_gpus")),
)
_POD = (NAMESPACE, Column("POD", lambda row: row.pod), Column("PROJECT", lambda row: row.project, spare=1), GPUS)
_WHEN = Column(
    "WHEN", lambda row: (f"in {span(row.after_seconds)}" if row.after_seconds else "at once") + row.anyway * ", anyway"
)
_RELEASED = (*_POD, _WHEN, Column("NODE", lambda row: row.node or "(none has room)"))
_EVICTED = (
    *(*_POD, _WHEN, Column("REASON", lambda row: row.reason)),
    Column("FOR", lambda row: row.for_pod, spare=2, hide_empty=True),
    Column("LOST GPU-HOURS", lambda row: amount(row.lost_gpu_hours), right=True),
    Column("REPLACEMENT", lambda row: row.replacement, hide_empty=True),
)
_UNCOVERED = (
    *(*_POD, Column("LOSES", lambda row: ", ".join(row.lost_quotas))),
    Column("STILL UNDER", lambda row: ", ".join(row.remaining_quotas) or "(no quota)"),
)


def plan(
    files: Annotated[
        list[str] | None, typer.Option("--filename", "-f", metavar="FILE", help="GpuQuotas as YAML, or - for stdin.")
    ] = None,
    prune: Annotated[bool, typer.Option("--prune", help="Quotas that are in no file would be deleted.")] = False,
    drain: Annotated[list[str] | None, typer.Option(metavar="NODES", help="These would be drained.")] = None,
    fail_on: Annotated[
        list[str] | None, typer.Option(metavar="CHECKS", help=f"Exit with {CHECK_FAILED} on {', '.join(_CHECKS)}.")
    ] = None,
    output: Annotated[
        Literal["table", "json"], typer.Option("--output", "-o", case_sensitive=False, help="How to print the answer.")
    ] = "table",
) -> None:
    """Show what other quotas, or a drain, would do to the cluster as it is now. It changes nothing.

    Examples:
      gpuledger plan -f quotas.yaml
      gpuledger plan --drain node-3,node-4
      gpuledger plan -f quotas.yaml --prune --fail-on evictions,uncovered,unmatched
    """
    files, checks, nodes = files or [], listed(fail_on), [each.removeprefix("node/") for each in listed(drain)]
    if not (files or nodes) or (prune and not files):
        raise UserError("Pass -f QUOTAS.yaml." if prune else "Pass -f QUOTAS.yaml, --drain NODE, or both.")
    if unknown := [each for each in checks if each not in _CHECKS]:
        raise UserError(f"--fail-on has {unknown[0]!r}. It takes {', '.join(_CHECKS)}.")
    planning.check_files(*files)
    quotas = [quota for file in files for quota in planning.policy_in(file).quotas]
    found = plan_of(asyncio.run(_read_cluster()), Change(quotas, prune, nodes))
    if output == "json":
        print_json(found)
    else:
        _print(found)
    if failed := [f"{name} ({count:,})" for name in checks if (count := _CHECKS[name](found))]:
        note(f"The check failed on {', '.join(failed)}.")
        raise typer.Exit(CHECK_FAILED)


async def _read_cluster() -> LiveCluster:
    try:
        async with answering_api() as api:
            return await read_snapshot(api, api.clock.now())
    except NotAllowed:
        raise UserError("A plan reads the whole cluster. Ask for the ClusterRole gpuledger-queue-reader.") from None


def _print(found: Plan) -> None:
    if found.quotas:
        print_table(_QUOTAS, found.quotas)
    else:
        say("No quota would change.")
    lost = amount(sum(each.lost_gpu_hours for each in found.evicted))
    _section(found.released, _RELEASED, "would be released")
    _section(found.evicted, _EVICTED, "would be evicted", f", which loses up to {lost} GPU-hours of work")
    _section(found.uncovered, _UNCOVERED, "would lose a quota")
    print()
    for each in found.unmatched:
        say(each.message + " That is so already." * each.anyway)
    if not found.evicts:
        say("The operator evicts nothing: it lacks the right to, or has --eviction dry-run.")
    say(f"This looks {span(found.horizon_seconds)} ahead, as if no pod came and none ended by itself.")


def _section(rows: Sequence[Any], columns: Sequence[Column], what: str, more: str = "") -> None:
    if rows:
        gpus = counted(sum(row.gpus for row in rows), "GPU")
        print_section(f"{counted(len(rows), 'pod')} with {gpus} {what}{more}:", columns, rows, PODS_SHOWN)
    else:
        print(f"\nNo pod {what}.")
