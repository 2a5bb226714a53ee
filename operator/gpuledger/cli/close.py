"""`gpuledger close`."""

from typing import Annotated
from zoneinfo import available_timezones

import typer

from gpuledger.answers.cost.months import name_of
from gpuledger.books import closing
from gpuledger.cli.common.database import writing_ledger
from gpuledger.cli.common.options import DatabaseUrl
from gpuledger.cli.common.output import say
from gpuledger.errors import UserError
from gpuledger.formats.periods import month_of
from gpuledger.formats.wording import amount, change
from gpuledger.ledger.currency import currency_of


def close(
    month: Annotated[str, typer.Argument(metavar="YYYY-MM", help="The month.")],
    timezone: Annotated[
        str | None,
        typer.Option(metavar="ZONE", help="Whose midnights, as Europe/Berlin. Default: the last statement's, or UTC."),
    ] = None,
    currency: Annotated[
        str | None, typer.Option(metavar="CODE", help="What the prices are in. Default: `gpuledger prices currency`.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Close it despite unpriced hours, coverage gaps or a change of currency.")
    ] = False,
    database_url: DatabaseUrl = None,
) -> None:
    """Store a month's statement for good. Later corrections appear as adjustments in the next open month.

    Examples:
      gpuledger close 2026-11 --timezone America/New_York
      gpuledger report --month 2026-11 --by team --idle share -o csv
    """
    name = name_of(month_of(month, "The month"))
    zone, code = None if timezone is None else _zone_of(timezone), None if currency is None else currency_of(currency)
    with writing_ledger(database_url) as connection:
        found = closing.close(connection, name, zone, code, force=force)
    total = "no known cost" if found.total.cost is None else f"{amount(found.total.cost)} {found.currency}"
    say(f"Closed {found.title}: {total}.")
    for adjusted, cost in found.adjusted.items():
        say(f"That includes an adjustment of {change(cost, None)} for {adjusted}.")
    say(f"`gpuledger report --month {name}` shows the statement, and always will.")


def _zone_of(text: str) -> str:
    # `localtime` is another zone on each machine that reads the statement.
    zones = {zone.casefold(): zone for zone in available_timezones() - {"localtime"}}
    if not (zone := zones.get(text.strip().casefold().replace(" ", "_"))):
        raise UserError(f"--timezone is {text!r}. Write a zone's name, as Europe/Berlin, America/New_York or UTC.")
    return zone
