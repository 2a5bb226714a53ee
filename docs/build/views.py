"""The SQL views' columns, read from the migrations with no database."""

import re
import runpy
from unittest.mock import patch

import sqlglot
from alembic.script import ScriptDirectory
from mkdocs.exceptions import PluginError

from gpuledger.bundled import MIGRATIONS

PRIVATE = {"task_spans"}


def columns_by_view():
    with patch("alembic.op") as op, patch("alembic.context", script=ScriptDirectory(str(MIGRATIONS))):
        for path in sorted((MIGRATIONS / "versions").glob("[0-9]*.py")):
            runpy.run_path(str(path))["upgrade"]()
    script = re.sub(r"--.*", "", ";".join(str(call.args[0]) for call in op.execute.call_args_list))
    queries = dict(re.findall(r"CREATE (?:OR REPLACE )?VIEW gpuledger\.(\w+) AS([^;]+)", script))
    return {
        view: sqlglot.parse_one(query, dialect="postgres").named_selects
        for view, query in queries.items()
        if view not in PRIVATE
    }


def with_columns(page):
    """Lists each view's columns under its heading. A view or a column that only one side knows fails the build."""
    views = columns_by_view()
    introduction, *parts = re.split(r"^## `gpuledger\.(\w+)`\n", page, flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    if odd := sections.keys() ^ views.keys():
        raise PluginError(f"reference/sql.md and the migrations disagree on the views {sorted(odd)}.")
    for view, text in sections.items():
        first_cells = " ".join(re.findall(r"^\| (`[^|]+)", text, re.MULTILINE))
        if odd := set(re.findall(r"`(\w+)`", first_cells)) - set(views[view]):
            raise PluginError(f"reference/sql.md names {sorted(odd)}, which gpuledger.{view} lacks.")
        columns = ", ".join(f"`{column}`" for column in views[view])
        introduction += f"## `gpuledger.{view}`\n{text}\n**Columns:** {columns}\n\n"
    return introduction
