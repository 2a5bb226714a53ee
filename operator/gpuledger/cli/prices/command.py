"""`gpuledger prices`."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

import typer

from gpuledger.answers.cost.prices import machine_kinds, stored_series, untyped_nodes
from gpuledger.answers.cost.prices import prices as stored_prices
from gpuledger.cli.common.csv_files import Encoding, contents, note_ignored
from gpuledger.cli.common.database import reading_ledger, writing_ledger
from gpuledger.cli.common.options import DatabaseUrl
from gpuledger.cli.common.output import Format, Output, note, show
from gpuledger.cli.prices import notes
from gpuledger.download import download, shown
from gpuledger.errors import UserError
from gpuledger.formats.sheets import IMPORT
from gpuledger.formats.tables import Column
from gpuledger.formats.wording import counted, when
from gpuledger.ledger.currency import currency_of, read_currency, write_currency
from gpuledger.ledger.imports.price_files import PriceFile, read_price_file
from gpuledger.ledger.imports.price_keys import Price
from gpuledger.ledger.imports.price_rules import changes, merged, to_fill_in
from gpuledger.ledger.imports.price_store import drop_prices, lock_prices, store_prices
from gpuledger.ledger.split import read_split, write_split

prices = typer.Typer(help="Import, follow and list what machines cost by the hour.", no_args_is_help=True)

_KINDS = (
    Column("INSTANCE TYPE", lambda price: price.instance_type),
    Column("REGION", lambda price: price.region or "any"),
    Column("ZONE", lambda price: price.zone, hide_empty=True),
    Column("CAPACITY TYPE", lambda price: price.capacity_type or "any"),
    Column("GPU MODEL", lambda price: price.gpu_model, hide_empty=True),
    Column("GPUS", lambda price: price.gpus, right=True, hide_empty=True),
)
_PRICES = (
    *_KINDS,
    Column("PER HOUR", lambda price: f"{price.price_per_hour:.10g}", right=True),
    Column("VALID FROM (UTC)", lambda price: when(price.valid_from)),
    Column("SOURCE", lambda price: price.source, spare=1),
)


_SPLIT_MEANS = {
    "gpu": "A GPU machine's price goes to those who hold its cards. Other machines are split by CPU and memory.",
    "weights": "Each machine's price is split by the GPUs, CPU and memory that tasks ask for.",
}


@prices.command("import")
def import_prices(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A file of prices, or - for standard input.")],
    replace: Annotated[bool, typer.Option("--replace", help="Also drop the imported prices that it lacks.")] = False,
    encoding: Encoding = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Import prices. Importing a key again corrects it. If a row is bad, nothing is imported.

    The file is SkyPilot's catalog, the output of `aws ec2 describe-spot-price-history`, or your own CSV.
    That has the columns instance_type, region, capacity_type and price_per_hour and, if you wish,
    valid_from, zone, gpu_model and gpus. An empty cell means any.
    A catalog applies from now, and to the past only where that had no price. Your own prices win over it.

    Example:
      gpuledger prices import prices.csv
    """
    read = read_price_file(contents(file), encoding)
    new = [price for price in read.prices if price.source == "import"]
    with writing_ledger(database_url) as connection:
        now = lock_prices(connection)
        if replace:
            drop_prices(connection, "import")
        kinds, before = machine_kinds(connection), stored_series(connection, new)
        store_prices(connection, list(changes(new, kinds, before, now, whole=True)) if read.is_catalog else new)
        after = stored_series(connection, kinds)
    print(f"Imported {counted(len(new), 'price')}.")
    note_ignored(list(read.ignored_columns))
    if synced := len(read.prices) - len(new):
        note(f"Left out {counted(synced, 'row')} with the source `sync`. To make one your own price, empty that cell.")
    _note_all(notes.on_catalog(new, kinds, after) if read.is_catalog else notes.on_import(new, before))
    _note_all(notes.on_unpriced(kinds, after), notes.on_causes(kinds, after))


@prices.command("sync")
def sync_prices(
    catalogs: Annotated[
        list[str],
        typer.Argument(metavar="URL_OR_FILE...", envvar="GPULEDGER_PRICE_CATALOGS", help="Where each catalog is."),
    ],
    replace: Annotated[bool, typer.Option("--replace", help="Forget earlier syncs, and so reprice the past.")] = False,
    encoding: Encoding = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Follow published prices for the kinds of machine that have been recorded.

    A change holds from now on, so the past keeps its price. A price that you imported always wins.
    If any catalog cannot be read, nothing changes.

    Example:
      gpuledger prices sync https://example.com/catalogs/aws/vms.csv
    """
    offered = merged(_catalog(each, encoding).prices for each in catalogs)
    with writing_ledger(database_url) as connection:
        now = lock_prices(connection)
        if replace:
            drop_prices(connection, "sync")
        kinds = machine_kinds(connection)
        before = stored_series(connection, kinds)
        new = list(changes(offered, kinds, before, now))
        store_prices(connection, new)
        after = stored_series(connection, kinds)
    added = len(after) - len(before)
    print(f"Added {counted(added, 'price')}, and recorded {counted(len(new) - added, 'change')}.")
    _note_all(notes.on_catalog(offered, kinds, after), notes.on_sync(offered, kinds, after))
    _note_all(notes.on_unpriced(kinds, after), notes.on_causes(kinds, after, offered))


@prices.command("split")
def split_prices(
    split: Annotated[
        Literal["gpu", "weights"] | None, typer.Argument(case_sensitive=False, help="Leave it out to see which.")
    ] = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Show or choose how a GPU machine's price is divided. Every report follows it, those on the past too.

    gpu: among those who hold its cards, by their part of the cards.
    weights: by the GPUs, CPU and memory that tasks ask for.

    Example:
      gpuledger prices split gpu
    """
    with (writing_ledger if split else reading_ledger)(database_url) as connection:
        before = read_split(connection)
        if split:
            write_split(connection, split)
    print(split or before)
    note(_SPLIT_MEANS[split or before])
    if split and split != before:
        note(f"Reports on the past change too. `gpuledger prices split {before}` brings them back.")


@prices.command("currency")
def name_currency(
    code: Annotated[str | None, typer.Argument(help="Three letters. Leave it out to see which.")] = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Show or name the currency that the prices are in. It converts nothing. The default is USD, as in the catalogs.

    Example:
      gpuledger prices currency EUR
    """
    currency = None if code is None else currency_of(code)
    with (writing_ledger if currency else reading_ledger)(database_url) as connection:
        if currency:
            write_currency(connection, currency)
        print(read_currency(connection))


@prices.command("list")
def list_prices(output: Output = "table", database_url: DatabaseUrl = None) -> None:
    """List the prices. As CSV, the list can be edited and imported again.

    Example:
      gpuledger prices list -o csv > prices.csv
    """
    with reading_ledger(database_url) as connection:
        found = stored_prices(connection)
    _show(output, found, _PRICES, "There are no prices yet. `gpuledger prices missing` writes a file to fill in.")


@prices.command("missing")
def missing_prices(output: Output = "csv", database_url: DatabaseUrl = None) -> None:
    """Write a CSV of the recorded machines that lack a price, to fill in and import.

    Example:
      gpuledger prices missing > prices.csv
    """
    with reading_ledger(database_url) as connection:
        kinds, untyped = machine_kinds(connection), untyped_nodes(connection)
        stored = stored_series(connection, kinds)
    _show(output, to_fill_in(kinds, stored), _KINDS, "No recorded instance type lacks a price.")
    _note_all(notes.on_causes(kinds, stored))
    if untyped:
        note(
            f"No price can apply to {counted(len(untyped), 'node')} with no instance type, such as {untyped[0]}. "
            "Give each a label node.kubernetes.io/instance-type, with a name of your choice."
        )


def _catalog(address: str, encoding: str | None) -> PriceFile:
    is_url = "://" in address
    try:
        return read_price_file(download(address, IMPORT.max_bytes) if is_url else contents(address), encoding)
    except UserError as error:
        cause = str(error).removeprefix(IMPORT.refusal).strip()
        raise UserError(f"No price was changed, because of {shown(address) if is_url else address}. {cause}") from None


def _show(output: Format, found: Sequence[Any], columns: Sequence[Column], if_none: str) -> None:
    """A CSV has the optional columns only if a row uses one."""
    optional = Price._field_defaults
    exact = any(getattr(price, name) != default for price in found for name, default in optional.items())
    fields = [name for name in Price._fields if exact or name not in optional]
    if all(price.source == "import" for price in found):
        fields = [name for name in fields if name != "source"]
    show(output, found, fields, columns, if_none)


def _note_all(*groups: Iterable[str]) -> None:
    for group in groups:
        for text in group:
            note(text)
