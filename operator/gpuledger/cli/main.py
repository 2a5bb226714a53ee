"""The `gpuledger` program: its commands, and how their errors are shown."""

import io
import sys

import typer

from gpuledger.cli import (
    bump,
    cancel,
    close,
    collect_batch,
    compare,
    demand,
    doctor,
    migrate,
    people,
    plan,
    queue,
    release,
    retire,
    run,
    runs,
    sandbox,
    simulate,
    stand_down,
    suggest,
    summarise,
    ui,
    wait,
    waste,
    where,
    who,
    why,
)
from gpuledger.cli.prices import command as prices
from gpuledger.cli.report import command as report
from gpuledger.errors import UserError
from gpuledger.formats.wording import printable

app = typer.Typer(
    help="Queues GPU pods by quota, and remembers where each task ran.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Rich's tracebacks can print local variables, the database URL among them.
)
app.command()(run.run)
app.command()(doctor.doctor)
app.command()(migrate.migrate)
app.command()(stand_down.stand_down)
app.command()(retire.retire)
app.command()(close.close)
app.command()(summarise.summarise)
app.command()(collect_batch.collect_batch)
app.command()(wait.wait)
app.command()(cancel.cancel)
app.command()(bump.bump)
app.command()(release.release)
app.command()(ui.ui)
app.command()(sandbox.sandbox)
for answer in (
    queue.queue,
    why.why,
    runs.runs,
    where.where,
    compare.compare,
    who.who,
    report.report,
    waste.waste,
    demand.demand,
):
    app.command(rich_help_panel="Answers")(answer)
app.command(rich_help_panel="Planning")(plan.plan)
app.command(rich_help_panel="Planning")(simulate.simulate)
app.command(rich_help_panel="Planning")(suggest.suggest)
app.add_typer(prices.prices, name="prices", rich_help_panel="Answers")
app.add_typer(people.people, name="people", rich_help_panel="Answers")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Names come in any script, whatever the locale.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app()
        return
    except UserError as error:
        problem = str(error)
    except (MemoryError, SystemError) as error:
        # Python 3.11 names no cause when it finds no memory for a function's frame.
        if isinstance(error, SystemError) and "without" not in str(error):
            raise
        problem = "Out of memory. Take a shorter period or a smaller file."
    print("\n".join(map(printable, f"error: {problem}".split("\n"))), file=sys.stderr)
    sys.exit(1)
