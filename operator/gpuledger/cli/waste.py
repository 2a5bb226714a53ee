"""`gpuledger waste`."""

import time
from typing import Annotated, Any

import typer

from gpuledger.answers.cost import waste as answers
from gpuledger.answers.cost.telling import SPLIT_MEANS
from gpuledger.answers.history.search import unknown_in
from gpuledger.answers.history.tasks import running
from gpuledger.answers.sql import Scope
from gpuledger.cli.common import filters, prometheus
from gpuledger.cli.common.database import reading_ledger, reading_record
from gpuledger.cli.common.options import DatabaseUrl
from gpuledger.cli.common.output import Output, remark, show
from gpuledger.formats.tables import Column
from gpuledger.formats.wording import amount, percent, span, user
from gpuledger.ledger.currency import read_currency
from gpuledger.ledger.split import read_split
from gpuledger.prometheus.client import Prometheus, PrometheusError
from gpuledger.prometheus.usage import usage_so_far

_BELOW = answers.Thresholds()
_COLUMNS = (
    Column("POD", lambda task: task.pod_name or task.id),
    Column("USER", user),
    Column("RUN", lambda task: task.run_id, spare=4, hide_empty=True),
    Column("STATE", lambda task: task.state, spare=2),
    Column("GPUS", lambda task: task.gpus, right=True, spare=3),
    Column("TIME", lambda task: span(task.hours * 3600), right=True, spare=1),
    Column("GPU", lambda task: percent(task.gpu_utilisation_percent), right=True),
    Column("CPU", lambda task: percent(task.cpu_percent), right=True),
    Column("MEMORY", lambda task: percent(task.memory_percent), right=True),
    Column("COST", lambda task: amount(task.cost), right=True, spare=5),
    Column("IDLE COST", lambda task: "unknown" if task.idle_cost is None else amount(task.idle_cost), right=True),
)


def _threshold(meaning: str) -> Any:
    return typer.Option(min=0, max=100, metavar="PERCENT", help=f"List tasks whose {meaning} is under this.")


def waste(
    gpu_below: Annotated[float, _threshold("mean GPU utilisation")] = _BELOW.gpu,
    cpu_below: Annotated[float, _threshold("mean CPU, as a percentage of the request,")] = _BELOW.cpu,
    memory_below: Annotated[float, _threshold("peak RSS, as a percentage of the request,")] = _BELOW.memory,
    since: filters.Since = None,
    until: filters.Until = None,
    last_week: filters.LastWeek = False,
    month: filters.Month = None,
    last_month: filters.LastMonth = False,
    user: filters.User = None,
    project: filters.Project = None,
    workflow: filters.Workflow = None,
    cluster: filters.Cluster = None,
    limit: filters.Limit = 50,
    output: Output = "table",
    database_url: DatabaseUrl = None,
    prometheus_url: prometheus.Url = None,
    prometheus_matchers: prometheus.Matchers = None,
    prometheus_token_file: prometheus.TokenFile = None,
    prometheus_headers: prometheus.Headers = None,
    prometheus_ca_file: prometheus.CaFile = None,
) -> None:
    """Rank tasks that used little of their request by what the idle part cost. By default in the last 7 days.

    Examples:
      gpuledger waste
      gpuledger waste --gpu-below 20 --project vision --since 24h
    """
    period = filters.period_of(since, until, last_week, default="7d", month=month, in_last_month=last_month)
    scope = Scope(user, project, workflow, cluster)
    access = prometheus.access_of(
        prometheus_url, prometheus_matchers, prometheus_token_file, prometheus_headers, prometheus_ca_file
    )
    client = Prometheus.at(access) if access else None
    with reading_record(database_url) as connection:
        unfinished = running(connection, scope)
    live, unmeasured = {}, "Set GPULEDGER_PROMETHEUS_URL to measure them." if unfinished and not client else None
    if client:
        try:
            live = usage_so_far(client, unfinished, time.time())
        except PrometheusError as error:
            unmeasured = str(error)
    below = answers.Thresholds(gpu_below, cpu_below, memory_below)
    with reading_ledger(database_url) as connection:
        tasks = answers.waste(connection, period, scope, below=below, live=live, limit=filters.one_more(limit))
        split, currency = read_split(connection), read_currency(connection)
        unknown = None if tasks else unknown_in(connection, scope)
    hint = unknown or (
        f"No measured task from {period} is under the thresholds. Try a higher --gpu-below or a longer --since. "
        "Finished tasks are measured only if the operator has GPULEDGER_PROMETHEUS_URL."
    )
    show(output, filters.cut(tasks, limit), answers.Waste._fields, _COLUMNS, hint)
    if tasks:
        remark(output, f"Costs are in {currency}. {SPLIT_MEANS[split]}")
    if unmeasured:
        remark(output, f"Running tasks are left out. {unmeasured}")
    if any(task.idle_cost is None for task in tasks):
        remark(output, "Unpriced tasks come last, by size and time. See `gpuledger prices missing`.")
