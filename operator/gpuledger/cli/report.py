"""`gpuledger report`, printed or mailed."""

import os
import textwrap
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from gpuledger.answers.export import plain
from gpuledger.answers.wording import amount, counted, percent, printable, span
from gpuledger.cli import asking
from gpuledger.cli.options import DatabaseUrl
from gpuledger.cli.output import Format, Output, note, print_csv, print_json, print_table, remark, show
from gpuledger.cli.tables import Column, render
from gpuledger.errors import UserError

if TYPE_CHECKING:
    from gpuledger.answers.mail import Mailer
    from gpuledger.answers.report import Line, Report

MAIL_WIDTH = 78


class _Delivery(NamedTuple):
    email: str
    person: str
    sent: bool
    error: str | None


_DELIVERIES = (
    Column("PERSON", lambda delivery: delivery.person),
    Column("E-MAIL", lambda delivery: delivery.email),
    Column("RESULT", lambda delivery: "sent" if delivery.sent else f"not sent: {delivery.error}"),
)


def report(
    by: Annotated[
        str | None,
        typer.Option(help="user (default), project, workflow, instance-type, gpu-model, namespace or cluster."),
    ] = None,
    since: asking.Since = None,
    until: asking.Until = None,
    last_week: asking.LastWeek = False,
    user: asking.User = None,
    project: asking.Project = None,
    workflow: asking.Workflow = None,
    cluster: asking.Cluster = None,
    send: Annotated[
        bool, typer.Option("--send", help="Mail each person their own report, by workflow. Needs GPULEDGER_SMTP_*.")
    ] = False,
    output: Output = "table",
    database_url: DatabaseUrl = None,
) -> None:
    """Show who spent what: GPU-hours, cost, wait, spot share and utilisation. By default in the last 7 days.

    Examples:
      gpuledger report --by user --last-week
      gpuledger report --by project --since 2026-03-01 --until 2026-04-01 -o csv
      gpuledger report --last-week --send
    """
    from gpuledger.answers import report as answers
    from gpuledger.answers.sql import Scope

    grouping = (by or ("workflow" if send else "user")).lower().replace("_", "-").replace(" ", "-")
    if grouping not in answers.GROUPINGS:
        raise UserError(f"--by is {by!r}. It takes {', '.join(answers.GROUPINGS)}.")
    period = asking.period_of(since, until, last_week, default="7d")
    scope = Scope(user, project, workflow, cluster)
    if send:
        from gpuledger.answers.mail import Mailer
        from gpuledger.answers.people import people

        mailer = Mailer.from_environment(os.environ)
        with asking.ledger(database_url) as connection:
            reports = answers.personal_reports(connection, period, grouping, scope)
            names = {person.email: person.name for person in people(connection)}
        _send(mailer, reports, names, output)
        return
    with asking.ledger(database_url) as connection:
        found = answers.report(connection, period, grouping, scope)
    _print(found, output)


def _print(found: "Report", output: Format) -> None:
    from gpuledger.answers.report import rows_of

    rows = rows_of(found)
    if output == "json":
        print_json(rows)
    elif output == "csv":
        print_csv(list(rows[0]), plain(rows))
    else:
        remark(output, str(found.period))
        print_table(_columns(found.by), found.every_line)
        print()
    if not found.lines:
        note(f"No task from {found.period} matches. Try another period, as with --since 30d, or fewer filters.")
    for text in found.notes:
        remark(output, text)


def _columns(by: str) -> list[Column]:
    def name(line: "Line") -> str:
        return line.person or line.key or ("(unknown)" if line.kind == "tasks" else f"({line.kind})")

    return [
        Column(by.upper().replace("-", " "), name),
        Column("TASKS", lambda line: line.tasks, right=True, spare=3),
        Column("GPU-HOURS", lambda line: amount(line.gpu_hours), right=True),
        Column("COST", lambda line: "unknown" if line.cost is None else amount(line.cost), right=True),
        Column("UNPRICED H", lambda line: amount(line.unpriced_hours or None), right=True, hide_empty=True),
        Column("MEAN WAIT", lambda line: span(line.mean_wait_seconds), right=True, spare=1),
        Column("SPOT", lambda line: percent(line.spot_percent), right=True, spare=2),
        Column("GPU USE", lambda line: percent(line.gpu_utilisation_percent), right=True),
    ]


def _send(mailer: "Mailer", reports: "dict[str | None, Report]", names: dict[str | None, str], output: Format) -> None:
    from gpuledger.answers.mail import Undelivered

    if unmailed := reports.get(None):
        tasks = counted(unmailed.total.tasks or 0, "task")
        note(f"Nobody is mailed about {tasks}, for want of a user's address. See `gpuledger people import`.")
    addresses = sorted(filter(None, reports))
    if addresses:
        mailer.check()
    deliveries = []
    for address in addresses:
        try:
            mailer.send(address, f"Your GPU use, {reports[address].period}", _letter(names[address], reports[address]))
            deliveries.append(_Delivery(address, names[address], True, None))
        except Undelivered as error:
            deliveries.append(_Delivery(address, names[address], False, str(error)))
    hint = "No mail was sent: nobody with an address had a task in the period. See `gpuledger people list`."
    show(output, deliveries, _Delivery._fields, _DELIVERIES, hint)
    if failed := [each.email for each in deliveries if not each.sent]:
        raise UserError(
            f"{len(failed)} of {counted(len(deliveries), 'report')} could not be sent. "
            f"To send one again, add --user {failed[0]}"
        )


def _letter(name: str, found: "Report") -> str:
    def paragraph(text: str) -> str:
        return textwrap.fill(printable(text), MAIL_WIDTH)

    table = "\n".join(render(_columns(found.by), found.every_line).lines)
    opening = paragraph(f"This is what your tasks used from {found.period}.")
    return "\n\n".join([paragraph(f"Hello {name},"), opening, table, *map(paragraph, found.notes)]) + "\n"
