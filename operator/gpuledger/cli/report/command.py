"""`gpuledger report`."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, TypeVar

import typer
from sqlalchemy import Connection

from gpuledger.answers.cost.keys import IdleRule, keys_of
from gpuledger.answers.cost.months import month_from
from gpuledger.answers.cost.report import Report, personal_reports
from gpuledger.answers.cost.report import report as report_on
from gpuledger.answers.cost.telling import (
    GUARANTEE_FIELDS,
    GUARANTEES_MEAN,
    guarantee_rows,
    notes_of,
    period_notes,
    rows_of,
)
from gpuledger.answers.history.search import unknown_in
from gpuledger.answers.sql import Scope
from gpuledger.cli.common import filters
from gpuledger.cli.common.database import reading_record
from gpuledger.cli.common.options import DatabaseUrl
from gpuledger.cli.common.output import Format, Output, note, print_data, print_table, remark, say
from gpuledger.cli.report.columns import TEAM_COLUMNS, guarantee_columns, report_columns
from gpuledger.cli.report.mail import mail_reports
from gpuledger.errors import UserError
from gpuledger.formats.tables import render

Answer = TypeVar("Answer")


def report(
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEYS",
            help="user (default), project, team, pool, workflow, instance-type, gpu-model, capacity-type, namespace, "
            "cluster, or label:KEY for a pod label. Put commas between several.",
        ),
    ] = None,
    since: filters.Since = None,
    until: filters.Until = None,
    last_week: filters.LastWeek = False,
    month: Annotated[
        str | None, typer.Option(metavar="YYYY-MM", help="A calendar month, in the last statement's time zone or UTC.")
    ] = None,
    last_month: Annotated[bool, typer.Option("--last-month", help="The month before this one, likewise.")] = False,
    idle: Annotated[
        IdleRule,
        typer.Option(
            case_sensitive=False,
            help="Show idle cost as a line, share it out by cost, or charge it to those whose guarantee lay unused.",
        ),
    ] = "separate",
    guarantees: Annotated[
        bool,
        typer.Option("--guarantees", help="Show what each team was guaranteed, used, lent, borrowed and was owed."),
    ] = False,
    compare: Annotated[bool, typer.Option("--compare", help="Also show the period before, and the change.")] = False,
    user: filters.User = None,
    project: filters.Project = None,
    workflow: filters.Workflow = None,
    cluster: filters.Cluster = None,
    send: Annotated[
        bool, typer.Option("--send", help="Mail each person their own report, by workflow. Needs GPULEDGER_SMTP_*.")
    ] = False,
    output: Output = "table",
    database_url: DatabaseUrl = None,
) -> None:
    """Show who spent what: GPU-hours, budgets, cost, wait, spot share and utilisation. By default in the last 7 days.

    Examples:
      gpuledger report --by user --last-week
      gpuledger report --last-month --by team --compare
      gpuledger report --month 2026-11 --by project,label:cost-centre --idle share -o csv
      gpuledger report --last-month --guarantees
      gpuledger report --last-week --send
    """
    keys = ",".join(keys_of(",".join(by or ()) or ("workflow" if send else "user")))
    period = filters.period_of(since, until, last_week, default="7d", month=month, in_last_month=last_month)
    scope = Scope(user, project, workflow, cluster)
    of_costs = {"--by": by, "--idle": idle != "separate", "--compare": compare, "--send": send}
    if guarantees and (given := [flag for flag, value in of_costs.items() if value]):
        raise UserError(f"--guarantees is a table of its own, in GPU-hours. Leave out {' and '.join(given)}.")

    def ask(answer: Callable[..., Answer], connection: Connection) -> Answer:
        time = month_from(connection, datetime.now(UTC), -1) if last_month else period
        return answer(connection, time, keys, scope, idle=idle, compare=compare, as_month=bool(month) or last_month)

    if send:
        mail_reports(database_url, partial(ask, personal_reports), output)
        return
    with reading_record(database_url) as connection:
        found = ask(report_on, connection)
        unknown = None if found.total.tasks else unknown_in(connection, scope)
    (_print_guarantees if guarantees else _print)(found, output, unknown)


def _print_guarantees(found: Report, output: Format, unknown: str | None) -> None:
    print_data(output, GUARANTEE_FIELDS, guarantee_rows(found))
    if not found.guarantees:
        whose = f" with {found.filter}" if found.filter else ""
        note(
            unknown or f"No team{whose} was in a pool from {found.period}. Only a quota with a `pool` has a guarantee."
        )
        return
    if output == "table":
        _print_title(found)
        print_table(guarantee_columns(found), found.guarantees)
        print()
    for text in (GUARANTEES_MEAN, *period_notes(found)):
        remark(output, text)


def _print_title(found: Report) -> None:
    say(f"{found.title}, only {found.filter}" if found.filter else found.title)


def _print(found: Report, output: Format, unknown: str | None) -> None:
    rows = rows_of(found)
    print_data(output, list(rows[0]), rows)
    if not found.has_begun:
        note(f"The period from {found.period} has not begun, so there is nothing to report.")
        return
    if output == "table":
        _print_title(found)
        print_table(report_columns(found), found.printed)
        print()
        if found.other_teams:
            print_table(TEAM_COLUMNS, found.other_teams)
            print()
    elif found.other_teams:
        for line in render(TEAM_COLUMNS, found.other_teams).lines:
            note(line)
    if not found.total.tasks:
        advice = "Try another period, as with --since 30d, or fewer filters."
        note(unknown or f"No task from {found.period} matches. {advice}")
    for text in notes_of(found):
        remark(output, text)
