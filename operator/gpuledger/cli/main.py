"""The `gpuledger` program: its commands, and how their errors are shown."""

import sys

import typer

from gpuledger.cli import migrate, release, run, sandbox
from gpuledger.errors import UserError

app = typer.Typer(
    help="Queues GPU pods by quota, and remembers where each task ran.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Rich's tracebacks can print local variables, the database URL among them.
)
app.command()(run.run)
app.command()(migrate.migrate)
app.command()(release.release)
app.command()(sandbox.sandbox)


def main() -> None:
    try:
        app()
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
