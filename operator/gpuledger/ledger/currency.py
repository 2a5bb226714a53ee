"""The name of the currency that the prices are in. Nothing is ever converted."""

import re

from sqlalchemy import Connection, select, update

from gpuledger.errors import UserError
from gpuledger.ledger.tables import split_setting


def currency_of(text: str) -> str:
    if not re.fullmatch("[A-Za-z]{3}", text.strip()):
        raise UserError(f"The currency is {text!r}. Write its code of three letters, as USD or EUR.")
    return text.strip().upper()


def read_currency(connection: Connection) -> str:
    currency: str = connection.execute(select(split_setting.c.currency)).scalar_one()
    return currency


def write_currency(connection: Connection, currency: str) -> None:
    connection.execute(update(split_setting).values(currency=currency))
