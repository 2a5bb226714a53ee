"""`gpuledger demand`."""

from typing import Annotated, Literal

import typer

from gpuledger.answers.demand import lines
from gpuledger.answers.demand.lines import Demand
from gpuledger.answers.demand.steps import edges_of
from gpuledger.cli.common import filters
from gpuledger.cli.common.database import reading_record
from gpuledger.cli.common.options import DatabaseUrl
from gpuledger.cli.common.output import Output, note, print_data, print_table, remark, say
from gpuledger.formats.tables import Column
from gpuledger.formats.wording import amount, percent, when

TABLE_STEPS = 14
_WAIT_COLUMNS = (
    Column("WHY IT WAITED", lambda row: row[1].words),
    Column("PART", lambda row: percent(row[1].percent), right=True),
    Column("WHAT WOULD HELP", lambda row: row[1].help, spare=1),
)


def demand(
    by: Annotated[
        Literal["gpu-model", "quota", "project"], typer.Option(case_sensitive=False, help="What gets a line.")
    ] = "gpu-model",
    since: filters.Since = None,
    until: filters.Until = None,
    last_week: filters.LastWeek = False,
    step: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="A step's length, as 1h, or `all`. Default: one that suits the period."),
    ] = None,
    cluster: filters.Cluster = None,
    output: Output = "table",
    database_url: DatabaseUrl = None,
) -> None:
    """Show GPUs wanted against GPUs held and present, over time. By default in the last 7 days.

    Examples:
      gpuledger demand --by gpu-model --since 30d --step all
      gpuledger demand --by quota --last-week --step 1h -o csv
    """
    edges = edges_of(filters.period_of(since, until, last_week, default="7d"), step, "--step", about=TABLE_STEPS)
    with reading_record(database_url) as connection:
        found = lines.demand(connection, edges, by, cluster)
    rows = lines.rows_of(found)
    print_data(output, lines.fields_of(by), rows)
    if rows and output == "table":
        _print_tables(found)
    elif not rows:
        where = f" in cluster {cluster!r}" if cluster else ""
        note(f"The ledger has no GPU task, machine or quota{where} from {found.period}. Try --since 30d.")
    for text in found.doubts:
        remark(output, text)


def _print_tables(found: Demand) -> None:
    name = Column(found.by.upper(), lambda row: row[0].label)
    figures = [
        Column("WANTED", lambda row: amount(row[1].wanted_gpus), right=True),
        Column("PEAK WANTED", lambda row: f"{row[1].peak_wanted_gpus:,}", right=True, spare=1),
        Column("HELD", lambda row: amount(row[1].held_gpus), right=True),
        Column("PEAK HELD", lambda row: f"{row[1].peak_held_gpus:,}", right=True, spare=3),
        Column("WAITING", lambda row: amount(row[1].waiting_gpus), right=True, spare=2),
        Column("LIMIT", lambda row: amount(row[1].limit_gpus), right=True, hide_empty=True),
        Column("PRESENT", lambda row: amount(row[1].present_gpus), right=True),
    ]
    lines = (*found.lines, found.total)
    if len(found.total.steps) > 1:
        began = Column("FROM", lambda row: when(row[1].since))
        print_table([name, began, *figures], [(line, level) for line in lines for level in line.steps])
        print()
    say(f"The whole period, {found.period}:")
    print_table([name, *figures], [(line, line.whole) for line in lines])
    print()
    if waits := [(line, wait) for line in lines for wait in line.waits if wait.percent >= 1]:
        print_table([name, *_WAIT_COLUMNS], waits)
        print()
    say(f"Figures are GPUs, as means over time or as peaks. {found.meaning}")
