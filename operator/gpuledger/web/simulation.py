"""The result of a simulation as one page, which loads nothing, so that it can be mailed."""

import math
from datetime import UTC, datetime
from importlib.resources import files

from markupsafe import Markup

from gpuledger.planning.figures import held, means, wanted
from gpuledger.planning.outcomes import Comparison, Outcome
from gpuledger.web.rendering import render
from gpuledger.web.time_chart import BLUE, INK, ORANGE, Series, time_chart

_MOST_STEPS = 360
_ROUND_SECONDS = (1, 10, 60, 300, 900, 1800, 3600, 2 * 3600, 4 * 3600, 12 * 3600)
_WAITS = {"mean_wait_seconds": "Mean wait", "p95_wait_seconds": "95 in 100 start within"}
_COUNTS = {
    "gpu_hours": "GPU-hours",
    "never_started": "Never start",
    "evictions": "Evictions",
    "lost_gpu_hours": "GPU-hours lost",
}
_STYLES = ("page.css", "charts.css", "simulation.css")


def simulation_page(comparison: Comparison) -> str:
    after, before = comparison.after, comparison.before
    *pairs, total = comparison.pairs()
    lines = [line for pair in pairs for line in pair if line]
    context = {
        "styles": Markup("".join((files("gpuledger.web") / "static" / name).read_text("utf-8") for name in _STYLES)),
        "comparison": comparison,
        "after": after,
        "before": before,
        "pairs": pairs,
        "total": total,
        "worse": comparison.worse_off,
        "waits": _WAITS,
        "counts": {field: title for field, title in _COUNTS.items() if any(getattr(line, field) for line in lines)},
        "longest": {field: max(getattr(line, field) or 0 for line in lines) or 1 for field in _WAITS},
        "charts": [(each, _demand_chart(each)) for each in (before, after) if each],
        "step_seconds": _step_seconds(after),
    }
    return render("simulation.html", context)


def _step_seconds(outcome: Outcome) -> float:
    least = (outcome.workload.until - outcome.workload.since) / _MOST_STEPS
    return next((each for each in _ROUND_SECONDS if each >= least), math.ceil(least / 86400) * 86400)


def _demand_chart(outcome: Outcome) -> Markup:
    workload, step = outcome.workload, _step_seconds(outcome)
    until = max(workload.until, workload.since + step)
    edges = [*(workload.since + step * n for n in range(math.ceil((until - workload.since) / step))), until]
    series = [
        Series("Wanted (held or waiting)", means(wanted(outcome.attempts), edges), ORANGE, "area"),
        Series("Held", means(held(outcome.attempts), edges), BLUE, "area"),
    ]
    if workload.present:
        series.append(Series("In the cluster", means(workload.present, edges), INK, "dashed"))
    times = [datetime.fromtimestamp(edge, UTC) for edge in edges]
    return time_chart(f"GPUs wanted and held {outcome.title}", times, series, dated=workload.has_dates, cut_spikes=True)
