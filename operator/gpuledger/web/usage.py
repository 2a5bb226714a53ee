"""Who spent what, as a page with a chart and as CSV."""

import re
from datetime import UTC, datetime
from itertools import pairwise
from typing import cast, get_args

from aiohttp import web
from markupsafe import Markup
from sqlalchemy import Connection

from gpuledger.answers.cost.keys import GROUPINGS, LABEL, IdleRule, keys_of
from gpuledger.answers.cost.lines import Line
from gpuledger.answers.cost.months import in_utc, month_from
from gpuledger.answers.cost.report import Report, report
from gpuledger.answers.cost.telling import GUARANTEE_FIELDS, GUARANTEES_MEAN, guarantee_rows, notes_of, rows_of
from gpuledger.answers.history.search import unknown_in
from gpuledger.formats.periods import Period
from gpuledger.formats.wording import amount, span
from gpuledger.web.parameters import RECENT_MONTHS, Parameters, as_bad_parameter
from gpuledger.web.selection import Keys, in_order
from gpuledger.web.site import csv_file, page, sources_of
from gpuledger.web.time_chart import BLUE, GREEN, ORANGE, PINK, RED, SKY, Series, time_chart

_COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, RED)
_KEYS: Keys = {
    "cost": lambda line: line.cost,
    "change": lambda line: line.cost_change,
    "hours": lambda line: line.gpu_hours,
    "use": lambda line: line.gpu_utilisation_percent,
    "attempts": lambda line: line.tasks,
    "wait": lambda line: line.mean_wait_seconds,
}
_OTHERS, _IDLE = "#6b7785", "#b9c2cc"


async def usage_page(request: web.Request) -> web.Response:
    given = Parameters(request)
    paging, sort, found = given.paging(), given.sort(["name", *_KEYS]), await _report(request, charted=True)
    keys = {"name": lambda line: line.names(found.by), **_KEYS}
    printed = found._replace(every_line=found.printed)
    adjusted = (Line("adjustment", adjusts=month, cost=cost) for month, cost in printed.adjusted.items())
    is_empty = found.filter and not found.total.tasks
    unknown = (
        await sources_of(request).ask(lambda connection: unknown_in(connection, found.scope)) if is_empty else None
    )
    return await page(
        request,
        "usage.html",
        report=printed,
        lines=paging.of_all(in_order(printed.lines, sort, keys)),
        adjustments=given.paging("adjustments_page").of_all(printed.adjustments),
        footer=[*filter(None, [printed.idle]), *adjusted, printed.total],
        currency=found.currency,
        unknown=unknown,
        groupings=GROUPINGS,
        notes=notes_of(found),
        guarantees_mean=GUARANTEES_MEAN,
        months=[in_utc(found.month.name, later) for later in (-1, 0, 1)] if found.month else [],
        chart=_chart(found) if any(step.idle or any(step.tasks.values()) for step in found.steps) else None,
        step=span(max(((until - since).total_seconds() for since, until in pairwise(found.edges)), default=None)),
    )


async def usage_csv(request: web.Request) -> web.Response:
    """The same as `gpuledger report -o csv` prints."""
    found = await _report(request)
    if Parameters(request).flag("guarantees"):
        return csv_file("gpuledger-guarantees", found.period, list(GUARANTEE_FIELDS), guarantee_rows(found))
    rows = rows_of(found)
    name = " ".join(["gpuledger by", *found.by, *(["only", found.filter] if found.filter else [])])
    return csv_file(re.sub(r"[^A-Za-z0-9]+", "-", name)[:150].rstrip("-"), found.period, list(rows[0]), rows)


async def _report(request: web.Request, *, charted: bool = False) -> Report:
    given = Parameters(request)
    period, scope = given.period(), given.scope()
    idle, compare = cast(IdleRule, given.choice("idle", get_args(IdleRule))), given.flag("compare")
    # Exact times always ask the rows, as `--since` and `--until` do.
    as_month = period.months == 1 and 1000 < period.since.year < 8999 and not given.text("until")
    with as_bad_parameter():
        keys = keys_of(given.text("by") or "user", "`by`")
        if label := given.text("label"):  # The form's field, which adds a key.
            keys = keys_of(",".join([*keys, LABEL + label.strip().removeprefix(LABEL)]), "`label`")
    later = RECENT_MONTHS.get(given.text("since") or "")

    def read(connection: Connection) -> Report:
        time = period if later is None else month_from(connection, datetime.now(UTC), later)
        return report(
            connection, time, ",".join(keys), scope, idle=idle, compare=compare, as_month=as_month, charted=charted
        )

    return await sources_of(request).ask(read)


def _chart(found: Report) -> Markup:
    edges, steps = found.edges, found.steps
    drawn = list(
        zip(
            (line for line in found.lines if any(step.tasks.get(line.identity) for step in steps)),
            _COLOURS,
            strict=False,
        )
    )
    named = {line.identity for line, _ in drawn}
    series = [
        Series(" · ".join(line.names(found.by)), [step.tasks.get(line.identity, 0) for step in steps], colour, "area")
        for line, colour in drawn
    ]
    others = [sum(cost for identity, cost in step.tasks.items() if identity not in named) for step in steps]
    rest = [Series("Others", others, _OTHERS, "area"), Series("Idle", [step.idle for step in steps], _IDLE, "area")]
    series += [each for each in rest if any(each.values)]
    gaps = [gap.within(Period(edges[0], edges[-1])) for gap in found.gaps]
    return time_chart("Cost over time", edges, series, doubtful=gaps, stacked=True, spell=amount)
