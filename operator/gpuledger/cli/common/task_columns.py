"""What the lists of tasks have in common."""

from gpuledger.answers.history.tasks import TaskRow
from gpuledger.cli.common.output import Output, remark
from gpuledger.formats.tables import Column
from gpuledger.formats.wording import amount, counted


def cost_in(currency: str) -> Column:
    return Column(f"COST ({currency})", lambda task: amount(task.cost), right=True, spare=4, hide_empty=True)


def state_with_reason(task: TaskRow) -> str:
    if task.stale_since:
        return f"{task.state} (stale)"
    words = task.why.words if task.why else task.state
    return words if words.startswith(task.state) else f"{task.state} ({words})"


def remark_on_prices(output: Output, tasks: list[TaskRow]) -> None:
    if partly := sum(bool(task.cost and task.unpriced_hours) for task in tasks):
        remark(
            output, f"The cost of {counted(partly, 'attempt')} lacks unpriced hours. See `gpuledger prices missing`."
        )
