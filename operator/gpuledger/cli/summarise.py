"""`gpuledger summarise`."""

from gpuledger.cli.common.database import writing_ledger
from gpuledger.cli.common.options import DatabaseUrl
from gpuledger.formats.wording import counted


def summarise(database_url: DatabaseUrl = None) -> None:
    """Add up each past day, so that reports on it are quick. The operator does this by itself.

    Run it daily on a ledger that has no operator, such as one for AWS Batch alone.
    """
    from gpuledger.books.summaries import summarise_a_day

    days = 0
    while True:
        with writing_ledger(database_url) as connection:
            if not summarise_a_day(connection, wait=True):
                break
        days += 1
    print(f"Summarised {counted(days, 'day')}. Every day that is over has its summary.")
