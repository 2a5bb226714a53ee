"""`gpuledger report --send`: each person's own report, by mail."""

import os
import textwrap
from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import Connection

from gpuledger.answers.cost.report import Report
from gpuledger.answers.cost.telling import notes_of
from gpuledger.answers.people import imported
from gpuledger.cli.common.database import reading_record
from gpuledger.cli.common.output import Format, note, show
from gpuledger.cli.report.columns import report_columns
from gpuledger.errors import UserError
from gpuledger.formats.tables import Column, render
from gpuledger.formats.wording import counted, printable
from gpuledger.smtp.mailer import Mailer, Undelivered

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


def mail_reports(
    database_url: str | None, ask: Callable[[Connection], dict[str | None, Report]], output: Format
) -> None:
    mailer = Mailer.from_environment(os.environ)
    with reading_record(database_url) as connection:
        reports = ask(connection)
        names = {person.email: person.name for person in imported(connection)}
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


def _letter(name: str, found: Report) -> str:
    def paragraph(text: str) -> str:
        return textwrap.fill(printable(text), MAIL_WIDTH)

    table = "\n".join(render(report_columns(found), found.printed).lines)
    only = f", with only {found.filter}" if found.filter else ""
    opening = paragraph(f"This is what your tasks used from {found.period}{only}.")
    return "\n\n".join([paragraph(f"Hello {name},"), opening, table, *map(paragraph, notes_of(found))]) + "\n"
