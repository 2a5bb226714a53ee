"""GPUs wanted, held and present over time, as charts and as CSV."""

from functools import partial

from aiohttp import web
from markupsafe import Markup

from gpuledger.answers.demand.lines import GROUPINGS, Demand, Line, demand, fields_of, rows_of
from gpuledger.answers.demand.steps import edges_of
from gpuledger.web.parameters import BadParameter, Parameters, as_bad_parameter, in_plain_words
from gpuledger.web.site import csv_file, page, sources_of
from gpuledger.web.time_chart import BLUE, INK, ORANGE, Series, time_chart

CHART_STEPS = 200


async def demand_page(request: web.Request) -> web.Response:
    given = Parameters(request)
    paging, shown = given.paging(), partial(page, request, "demand.html", groupings=GROUPINGS, period=given.period())
    try:
        found = await _demand(request)
    except BadParameter as error:
        return await shown(400, demand=None, by=request.query.get("by") or "gpu-model", problem=in_plain_words(error))
    return await shown(demand=found, by=found.by, lines=paging.of_all(found.lines), chart=_chart)


async def demand_csv(request: web.Request) -> web.Response:
    """The same as `gpuledger demand -o csv` prints."""
    found = await _demand(request)
    return csv_file(f"gpuledger-demand-by-{found.by}", found.period, fields_of(found.by), rows_of(found))


async def _demand(request: web.Request) -> Demand:
    given = Parameters(request)
    by, cluster = given.choice("by", GROUPINGS), given.text("cluster")
    with as_bad_parameter():
        edges = edges_of(given.period(), given.text("step"), "`step`", about=CHART_STEPS)
    return await sources_of(request).ask(lambda connection: demand(connection, edges, by, cluster))


def _chart(found: Demand, line: Line) -> Markup:
    series = [
        Series("Peak wanted", [step.peak_wanted_gpus for step in line.steps], f"{ORANGE}50", "area"),
        Series("Wanted", [step.wanted_gpus for step in line.steps], ORANGE, "area"),
        Series("Held", [step.held_gpus for step in line.steps], BLUE, "area"),
        Series("Present", [step.present_gpus for step in line.steps], INK),
        Series("Limit", [step.limit_gpus for step in line.steps], INK, "dashed"),
    ]
    title = f"GPUs wanted and held over time, for {line.label}"
    return time_chart(title, found.edges, series, doubtful=found.gap_periods, cut_spikes=True)
