"""A report's columns, for the terminal and for mail."""

from functools import partial

from gpuledger.answers.cost.keys import label_of
from gpuledger.answers.cost.lines import Line
from gpuledger.answers.cost.report import Report
from gpuledger.formats.tables import Column
from gpuledger.formats.wording import amount, change, percent, span

TEAM_COLUMNS = (
    Column("TEAM", lambda team: team.name),
    Column("GPU-HOURS", lambda team: amount(team.gpu_hours), right=True),
    Column("BUDGET", lambda team: amount(team.budget_gpu_hours), right=True, hide_empty=True),
    Column("USED", lambda team: percent(team.budget_used_percent), right=True, hide_empty=True),
    Column("BORROWED", lambda team: amount(team.borrowed_gpu_hours), right=True, hide_empty=True),
)
_GUARANTEE_COLUMNS = (
    Column("POOL", lambda each: each.pool),
    Column("TEAM", lambda each: "  " * each.depth + each.team),
    Column("GUARANTEED", lambda each: amount(each.hours.guaranteed), right=True),
    Column("USED", lambda each: amount(each.hours.used), right=True),
    Column("LENT", lambda each: amount(each.hours.lent), right=True),
    Column("BORROWED", lambda each: amount(each.hours.borrowed), right=True),
    Column("OWED", lambda each: amount(each.hours.owed), right=True),
)


def guarantee_columns(found: Report) -> list[Column]:
    several = len({each.cluster for each in found.guarantees}) > 1
    return [*([Column("CLUSTER", lambda each: each.cluster)] if several else []), *_GUARANTEE_COLUMNS]


def report_columns(found: Report) -> list[Column]:
    def name(place: int, line: Line) -> str:
        if line.keys:
            return line.names(found.by)[place]
        return "" if place else "(total)" if line.kind == "total" else "(idle)"

    def of_team(column: Column) -> Column:
        return column._replace(cell=lambda line: line.team and column.cell(line.team), spare=1)

    titles = [(label_of(key) or key.replace("-", " ")).upper() for key in found.by]
    shared = [Column("OF IT IDLE", lambda line: amount(line.idle_share), right=True, spare=2)]
    compared = [
        Column("BEFORE", lambda line: _cost(line.previous_cost), right=True),
        Column("CHANGE", lambda line: change(line.cost_change, line.cost_change_percent), right=True),
    ]
    return [
        *(Column(title, partial(name, place)) for place, title in enumerate(titles)),
        Column("ADJUSTS", lambda line: line.adjusts, hide_empty=True),
        Column("ATTEMPTS", lambda line: line.tasks, right=True, spare=6),
        Column("GPU-HOURS", lambda line: amount(line.gpu_hours), right=True),
        *map(of_team, TEAM_COLUMNS[2:]),
        Column("COST", lambda line: _cost(line.cost), right=True),
        *(shared if found.shares_idle else ()),
        *(compared if found.previous else ()),
        Column("UNPRICED H", lambda line: amount(line.unpriced_hours or None), right=True, hide_empty=True),
        Column("MEAN WAIT", lambda line: span(line.mean_wait_seconds), right=True, spare=4),
        Column("SPOT", lambda line: percent(line.spot_percent), right=True, spare=5),
        Column("GPU USE", lambda line: percent(line.gpu_utilisation_percent), right=True, spare=3),
    ]


def _cost(cost: float | None) -> str | None:
    return "unknown" if cost is None else amount(cost)
