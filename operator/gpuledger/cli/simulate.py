"""`gpuledger simulate`."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import typer

from gpuledger.cli.common import filters, planning
from gpuledger.cli.common.csv_files import Encoding
from gpuledger.cli.common.options import DatabaseUrl
from gpuledger.cli.common.output import Format, Output, note, print_data, print_table, remark
from gpuledger.errors import UserError
from gpuledger.planning.fleet import MAX_GPUS
from gpuledger.planning.outcomes import Comparison, Outcome, actual, simulated
from gpuledger.planning.replay import Policy


def simulate(
    file: Annotated[
        str | None,
        typer.Option(
            "--filename", "-f", metavar="FILE", help="GpuQuotas as YAML, or - for stdin. Default: as recorded."
        ),
    ] = None,
    trace: planning.Trace = None,
    since: filters.Since = None,
    until: filters.Until = None,
    by: Annotated[
        Literal["project", "user", "pool"],
        typer.Option(case_sensitive=False, help="Whose figures. pool gives each department its own."),
    ] = "project",
    gpus: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_GPUS, metavar="N", help="The cluster's GPUs. Default: as recorded."),
    ] = None,
    nodes: planning.Nodes = None,
    placement: planning.Placement = "pack",
    before: planning.Before = None,
    reserve_after: planning.ReserveAfter = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the result as one page, with charts.")
    ] = None,
    output: Output = "table",
    encoding: Encoding = None,
    cluster: filters.Cluster = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Replay the ledger's history, or a trace, under other quotas. By default the last 14 days.

    Examples:
      gpuledger simulate -f quotas.yaml --since 30d --html quotas.html
      gpuledger simulate -f quotas.yaml --trace jobs.csv --nodes 210x8 -o csv
    """
    if file is None and trace is not None:
        raise UserError("Pass -f QUOTAS.yaml. `gpuledger suggest` prints quotas to start from.")
    planning.check_files(file, before, trace)
    if html:
        _check_is_no_input(html, (file, before, trace))
    fleet = planning.fleet_in(nodes, gpus)
    policy, earlier = (None if each is None else planning.policy_in(each) for each in (file, before))
    recorded = planning.workload_of(trace, encoding, since, until, cluster, database_url)
    workload = recorded.on(gpus) if gpus else recorded._replace(nodes=fleet or recorded.nodes)
    if not (policy or recorded.quota_changes):
        raise UserError("The ledger has no quota from this period. Pass -f QUOTAS.yaml, or try `gpuledger suggest`.")
    settings = planning.settings_of(reserve_after, placement, workload)

    with planning.Clock() as clock:

        def under(quotas: Policy, source: str | None) -> Outcome:
            title = f"under {planning.name_of(source)}" if source else "under the recorded quotas"
            quotas = settings._replace(quotas=quotas.quotas, changes=quotas.changes)
            return simulated(title, workload, quotas, by, clock.progress(f"Replaying {title}"))

        after = under(policy or Policy((), recorded.quota_changes), file)
        workload = workload._replace(pools=after.workload.pools)
        comparison = Comparison(after, under(earlier, before) if earlier else actual(workload, by), by)

    try:
        _print(comparison, output)
    finally:  # Also if the output is cut short, as by `| head`.
        if html:
            _write_page(comparison, html)


def _check_is_no_input(page: Path, inputs: Iterable[str | None]) -> None:
    for each in filter(None, inputs):
        with suppress(OSError):
            if page.samefile("/dev/stdin" if each == "-" else each):
                raise UserError(f"--html would overwrite {page}, which is an input. Name another file.")


def _print(comparison: Comparison, output: Format) -> None:
    for text in planning.heading(comparison):
        remark(output, text)
    rows = comparison.rows()
    print_data(output, list(rows[0]), rows)
    if output == "table":
        print()
        print_table(planning.columns(comparison), comparison.pairs())
        print()
    for text in (*planning.findings(comparison), *planning.caveats(comparison)):
        remark(output, text)


def _write_page(comparison: Comparison, path: Path) -> None:
    from gpuledger.web.simulation import simulation_page  # Only --html needs the site's libraries.

    try:
        path.write_text(simulation_page(comparison), encoding="utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None
    note(f"Wrote {path}.")
