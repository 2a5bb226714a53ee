"""`gpuledger summarise`."""

from gpuledger.books.summaries import summarise_days
from gpuledger.cli.common.database import ledger_at
from gpuledger.cli.common.options import DatabaseUrl
from gpuledger.formats.wording import counted


def summarise(database_url: DatabaseUrl = None) -> None:
    """Add up each past day, so that reports on it are quick. The operator does this by itself.

    Run it daily on a ledger that has no operator, such as one for AWS Batch alone.
    """
    with ledger_at(database_url) as database:
        days = len(list(summarise_days(database, wait=True)))
    print(f"Summarised {counted(days, 'day')}. Every day that is over has its summary.")
