"""`gpuledger suggest`."""

import sys
from collections.abc import Sequence
from typing import Annotated, Literal

import typer

from gpuledger.cli.common import filters, planning
from gpuledger.cli.common.csv_files import Encoding
from gpuledger.cli.common.options import DatabaseUrl
from gpuledger.cli.common.output import note
from gpuledger.errors import UserError
from gpuledger.formats.periods import duration
from gpuledger.formats.tables import Column, render
from gpuledger.formats.wording import span
from gpuledger.planning.advice import Advice, Goal, advise, advise_by_model, has_several_models
from gpuledger.planning.figures import Line
from gpuledger.planning.fleet import MAX_GPUS
from gpuledger.planning.outcomes import Outcome
from gpuledger.planning.suggestions import Options, check_options, yaml_of


def suggest(
    gpus: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_GPUS, metavar="N", help="The pool's GPUs. Default: as recorded."),
    ] = None,
    max_wait: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Find the fewest GPUs for a p95 wait of at most this.")
    ] = None,
    by: Annotated[
        Literal["project", "gpu-model"] | None,
        typer.Option(
            case_sensitive=False, help="project makes one pool. Default: a pool of each model, unless --gpus."
        ),
    ] = None,
    nodes: planning.Nodes = None,
    placement: planning.Placement = "pack",
    trace: planning.Trace = None,
    since: filters.Since = None,
    until: filters.Until = None,
    pool: Annotated[
        str, typer.Option(metavar="NAME", help="The pool's name. A model's pool has the model's.")
    ] = "main",
    reclaim_after: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Evict borrowers for a guarantee that has waited this long.")
    ] = None,
    before: planning.Before = None,
    reserve_after: planning.ReserveAfter = None,
    encoding: Encoding = None,
    cluster: filters.Cluster = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Print pools and their members as YAML, and on stderr what they would change. By default from the last 14 days.

    Examples:
      gpuledger suggest --gpus 64 > quotas.yaml
      gpuledger suggest --max-wait 1h --since 30d
      gpuledger suggest --nodes 32x8 --trace jobs.csv --reclaim-after 10m
    """
    if gpus and max_wait:
        raise UserError("--max-wait finds the number of GPUs. Pass it or --gpus, and not both.")
    if gpus and by == "gpu-model":
        raise UserError("--by gpu-model sizes each model apart. Leave out --gpus, or pass --max-wait in its place.")
    seconds = None if max_wait is None else duration(max_wait, "--max-wait")
    options = Options(pool, reclaim_after)
    check_options(options)
    fleet = planning.fleet_in(nodes, gpus)
    planning.check_files(before, trace)
    earlier = None if before is None else planning.policy_in(before)
    workload = planning.workload_of(trace, encoding, since, until, cluster, database_url)
    workload = workload._replace(nodes=fleet or workload.nodes)
    recorded = {change.name: change.quota for change in workload.quota_changes}.values()
    options = options._replace(
        settings=planning.settings_of(reserve_after, placement, workload),
        present_quotas=earlier.quotas if earlier else list(filter(None, recorded)),
    )
    by_model = by == "gpu-model" if by else not gpus and has_several_models(workload)
    goal = Goal(gpus, seconds, earlier, f"under {planning.name_of(before or '')}")

    with planning.Clock() as clock:
        if by_model:
            pools, notes = advise_by_model(workload, goal, options, clock.progress)
        else:
            pools, notes = [advise(workload, goal, options, clock.progress)], []
    print(yaml_of(body for each in pools for body in each.suggestion.bodies), end="")
    for advice in pools:
        _explain(advice)
    if by_model:
        _sum_up(pools, notes)


def _explain(advice: Advice) -> None:
    suggestion, comparison = advice.suggestion, advice.comparison

    def guarantee(pair: tuple[Line, Line | None]) -> str:
        if pair[0] is comparison.after.figures.total:
            return f"{sum(suggestion.guarantees.values()):,}"
        return f"{suggestion.guarantees.get(pair[0].name or '', 0):,}"

    note("")
    note(f"{advice.gpu_model}: {suggestion.method}" if advice.gpu_model else suggestion.method)
    note("")
    for text in planning.heading(comparison):
        note(text)
    _table(planning.columns(comparison, Column("GUARANTEED", guarantee, right=True)), comparison.pairs())
    for text in (*planning.findings(comparison), *advice.over_target, *planning.caveats(comparison)):
        note(text)


def _sum_up(pools: list[Advice], notes: list[str]) -> None:
    def change(advice: Advice) -> str | None:
        more = advice.suggestion.gpus - (advice.present or 0)
        return (
            None if advice.present is None else f"{abs(more):,} {'more' if more > 0 else 'fewer'}" if more else "none"
        )

    def wait(outcome: Outcome | None) -> str | None:
        return span(outcome.figures.total.p95_wait_seconds) if outcome else None

    columns = (
        Column("MODEL", lambda each: each.gpu_model),
        Column("TASKS", lambda each: f"{each.comparison.after.figures.total.tasks:,}", right=True),
        Column("GPUS", lambda each: f"{each.suggestion.gpus:,}", right=True),
        Column("PRESENT", lambda each: each.present, right=True, hide_empty=True),
        Column("CHANGE", change, right=True, hide_empty=True),
        Column("P95 WAIT", lambda each: wait(each.comparison.after), right=True),
        Column("WAS", lambda each: wait(each.comparison.before), right=True),
    )
    _table(columns, pools)
    for text in notes:
        note(text)


def _table(columns: Sequence[Column], rows: Sequence[object]) -> None:
    print("", *render(columns, rows).lines, "", sep="\n", file=sys.stderr)
