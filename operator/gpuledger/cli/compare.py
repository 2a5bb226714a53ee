"""`gpuledger compare`."""

from operator import attrgetter
from typing import Annotated

import typer

from gpuledger.answers.history import compare as answers
from gpuledger.answers.history.runs import RUN_KEY
from gpuledger.answers.history.tasks import where
from gpuledger.answers.sql import Scope
from gpuledger.cli.common import filters
from gpuledger.cli.common.database import reading_record
from gpuledger.cli.common.options import DatabaseUrl
from gpuledger.cli.common.output import Output, print_table, remark, say, show
from gpuledger.formats.tables import Column
from gpuledger.formats.wording import counted, span

_TIMINGS = (
    Column("TASKS", lambda timing: timing.tasks, right=True),
    Column("MEDIAN", lambda timing: span(timing.median_seconds), right=True),
    Column("MIDDLE HALF", lambda timing: f"{span(timing.p25_seconds)}-{span(timing.p75_seconds)}", spare=1),
    Column("RANGE", lambda timing: f"{span(timing.min_seconds)}-{span(timing.max_seconds)}"),
    Column("RATIO", lambda timing: timing.ratio and f"{timing.ratio:.2f}x", right=True),
    Column("VERDICT", lambda timing: timing.verdict),
)


def compare(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or WORKFLOW/RUN.")],
    step: Annotated[str | None, typer.Option(help="Only this step.")] = None,
    by_machine: Annotated[bool, typer.Option("--by-machine", help="Each machine, against others of its kind.")] = False,
    namespace: filters.Namespace = None,
    cluster: filters.Cluster = None,
    output: Output = "table",
    database_url: DatabaseUrl = None,
) -> None:
    """Compare the run times of a run's tasks by instance type, GPU model and zone, or by single machine.

    Examples:
      gpuledger compare 1842
      gpuledger compare TrainFlow/1842 --step train -o json
    """
    with reading_record(database_url) as connection:
        every = where(connection, run, Scope(cluster=cluster), namespace=namespace, costs=False)
    if len(runs := set(map(attrgetter("run_id", *RUN_KEY), every))) > 1:
        remark(output, f"{len(runs)} runs have this name, and the tasks of one step are compared across them.")
    tasks = [task for task in every if step in (None, task.step)]
    timings = answers.compare(tasks, [answers.MACHINE] if by_machine else answers.DIMENSIONS)
    if not every:
        hint = f"No run is named {run}. `gpuledger runs --since 7d` lists recent ones."
    elif not tasks:
        hint = f"Run {run} has no step {step}. Its steps: {', '.join(sorted({t.step for t in every if t.step}))}."
    else:
        hint = f"Too few tasks to tell: none of run {run} has succeeded. `gpuledger where {run}` shows their states."
    if output != "table" or not timings:
        show(output, timings, answers.Timing._fields, (), hint)
    else:
        _print_steps(timings)
    if timings and all(timing.verdict == "too few tasks" for timing in timings):
        remark(output, f"Too few tasks to tell: it takes {answers.ENOUGH_TASKS} of one step on each of two kinds.")
    if timings and (others := answers.left_out(tasks, "instance_type")):
        remark(output, others)
    if len({timing.value for timing in timings if timing.by == "zone"}) > 1:
        remark(output, "A zone's ratio and verdict compare only the kinds of machine that it shares with other zones.")


def _print_steps(timings: list[answers.Timing]) -> None:
    steps = answers.by_step(timings)
    shown = answers.fanned_out(steps) or steps
    for index, rows in enumerate(shown):
        print(end="\n" if index else "")
        say(" / ".join(filter(None, (rows[0].workflow, rows[0].step))) or "Tasks with no step")
        kind = Column("BY", lambda timing: timing.by.removeprefix("instance_").replace("gpu_model", "GPU"))
        print_table((kind, Column("VALUE", lambda timing: timing.value), *_TIMINGS), rows)
    if single := len(steps) - len(shown):
        say(f"Left out: {counted(single, 'step')} with a single task.")
