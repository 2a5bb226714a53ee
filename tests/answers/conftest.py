import pytest

from gpuledger.ledger.database import Database
from gpuledger.ledger.schema import migrate
from tests.answers.history import History


@pytest.fixture
def history(database_url):
    database = Database(database_url)
    migrate(database)
    yield History(database)
    database.close()
