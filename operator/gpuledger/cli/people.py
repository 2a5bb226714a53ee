"""`gpuledger people`."""

import typer

from gpuledger.answers.people import imported
from gpuledger.cli.common.csv_files import Encoding, File, Replace, contents, note_ignored
from gpuledger.cli.common.database import reading_ledger, writing_ledger
from gpuledger.cli.common.options import DatabaseUrl
from gpuledger.cli.common.output import Output, show
from gpuledger.formats.sheets import read_sheet
from gpuledger.formats.tables import Column
from gpuledger.formats.wording import counted
from gpuledger.ledger.imports.people import COLUMNS, REQUIRED, Person, read_people, store_people

people = typer.Typer(help="Import and list the names and e-mail addresses behind user ids.", no_args_is_help=True)

_PEOPLE = (
    Column("USERNAME", lambda person: person.username),
    Column("NAME", lambda person: person.name),
    Column("E-MAIL", lambda person: person.email),
)


@people.command("import")
def import_people(
    file: File, replace: Replace = False, encoding: Encoding = None, database_url: DatabaseUrl = None
) -> None:
    """Import people. Importing an id again corrects it. If a row is bad, nothing is imported.

    The columns are username (the id as recorded), name and email. A person may have several ids.

    Example:
      gpuledger people import people.csv
    """
    sheet = read_sheet(contents(file), COLUMNS, REQUIRED, encoding)
    new = read_people(sheet)
    with writing_ledger(database_url) as connection:
        store_people(connection, new, replace=replace)
    print(f"Imported {counted(len(new), 'id')}.")
    note_ignored(sheet.ignored_columns)


@people.command("list")
def list_people(output: Output = "table", database_url: DatabaseUrl = None) -> None:
    """List the people. As CSV, the list can be edited and imported again.

    Example:
      gpuledger people list -o csv > people.csv
    """
    with reading_ledger(database_url) as connection:
        found = imported(connection)
    hint = "There are no people yet. `gpuledger report` shows the ids, and `gpuledger people import` names them."
    show(output, found, Person._fields, _PEOPLE, hint)
