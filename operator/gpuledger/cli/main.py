"""The `gpuledger` program: its commands, and how their errors are shown."""

import io
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

from gpuledger.errors import UserError
from gpuledger.formats.wording import printable

_PANELS = {
    **dict.fromkeys(("run", "doctor", "migrate", "stand-down", "retire", "close", "summarise", "collect-batch")),
    **dict.fromkeys(("wait", "cancel", "bump", "release", "ui", "sandbox")),
    **dict.fromkeys(("queue", "why", "runs", "where", "compare", "who", "report", "waste", "demand"), "Answers"),
    **dict.fromkeys(("prices", "people"), "Answers"),
    **dict.fromkeys(("plan", "simulate", "suggest"), "Planning"),
}
"""Each command, and its heading in the help."""


class _Commands(Mapping[str, Any]):
    """A command's module is imported when it is asked for, so that none waits for the libraries of the others."""

    def __getitem__(self, name: str) -> Any:
        panel, module = _PANELS[name], name.replace("-", "_")
        command, alone = getattr(import_module(f"gpuledger.cli.{module}"), module), typer.Typer()
        if isinstance(command, typer.Typer):
            alone.add_typer(command, name=name, rich_help_panel=panel)
        else:
            alone.command(name, rich_help_panel=panel)(command)
        return typer.main.get_group(alone).commands[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_PANELS)

    def __len__(self) -> int:
        return len(_PANELS)


class _Program(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        settings["commands"] = _Commands()
        super().__init__(**settings)


app = typer.Typer(
    cls=_Program,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Rich's tracebacks can print local variables, the database URL among them.
)


@app.callback()
def _program() -> None:
    """Queues GPU pods by quota, and remembers where each task ran."""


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
