"""Reads our own CSV of what machines cost by the hour, and the cells that other price files have too."""

import re
from collections.abc import Callable
from unicodedata import normalize

from gpuledger.formats.cells import amount_reader, date_reader
from gpuledger.formats.sheets import Sheet, read_rows, require
from gpuledger.ledger.imports.price_keys import Key, Price
from gpuledger.model.gpus.models import model_of_product

COLUMNS = {
    "instance_type": (),
    "region": (),
    "capacity_type": (),
    "price_per_hour": ("price", "hourly price", "price/hour"),
    "valid_from": ("from", "date"),
    "zone": ("availability zone",),
    "gpu_model": (),
    "gpus": ("gpu count",),
    "source": (),
}
# Region and capacity type too: under a misspelt header, a spot price would apply to every machine.
REQUIRED = ("instance_type", "region", "capacity_type", "price_per_hour")
MAX_PRICE = 1e9
MAX_GPUS = 1024
_CAPACITY_TYPES = {"ondemand": "on-demand", "spot": "spot", "reserved": "reserved", "": None}
_PLACE = re.compile(r"([\w.-]*[^\W_])?")
_EXAMPLES = {"region": "us-east-1", "zone": "us-east-1a"}


def read_prices(sheet: Sheet) -> list[Price]:
    amount = price_reader(sheet, "price_per_hour")
    date = date_reader(sheet.column("valid_from"))

    def read(cells: dict[str, str]) -> Price:
        require(cells, "instance_type", "price_per_hour")
        capacity_type = re.sub(r"[\s_-]", "", cells["capacity_type"].lower())
        if capacity_type not in _CAPACITY_TYPES:
            raise ValueError(f"capacity_type is {cells['capacity_type']!r}, not on-demand, spot, reserved or empty")
        key = Key(
            instance_type=cells["instance_type"].lower(),
            region=place(cells, "region"),
            capacity_type=_CAPACITY_TYPES[capacity_type],
            zone=place(cells, "zone"),
            gpu_model=model_of_product(cells["gpu_model"]).upper() or None,
            gpus=gpu_count(cells["gpus"]) if cells["gpus"] else None,
            source="sync" if cells["source"].lower() == "sync" else "import",
        )
        if key.gpu_model and key.gpus == 0:
            raise ValueError("gpus is 0, which means a machine with no GPU, but gpu_model names one")
        return key.at(amount(cells["price_per_hour"]), date(cells["valid_from"]) if cells["valid_from"] else None)

    return read_rows(sheet, read, key=lambda price: (price.key, price.valid_from))


def place(cells: dict[str, str], name: str) -> str | None:
    """The region or the zone."""
    if not _PLACE.fullmatch(spelling := normalize("NFKC", cells[name])):  # Full-width letters become plain ones.
        raise ValueError(f"{name} is {cells[name]!r}; write it as on the node, such as {_EXAMPLES[name]}")
    return spelling.lower() or None


def gpu_count(cell: str) -> int:
    whole = re.fullmatch(r"\+?([0-9]+)([.,]0{1,2})?", cell)
    if not whole or int(whole[1]) > MAX_GPUS:
        raise ValueError(f"{cell!r} is not a number of GPUs; write a whole number up to {MAX_GPUS}")
    return int(whole[1])


def price_reader(sheet: Sheet, *columns: str) -> Callable[[str], float]:
    amount = amount_reader((cell for name in columns for cell in sheet.column(name)), sheet.separator)

    def read(cell: str) -> float:
        if (price := amount(cell)) > MAX_PRICE:
            raise ValueError(f"the price {cell!r} is above {MAX_PRICE:,.0f}")
        return price

    return read
