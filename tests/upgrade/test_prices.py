"""Version 0.1.0 and this one keep prices in one database."""

from tests.prices.machines import CASES
from tests.support.ledger import query
from tests.upgrade.releases import CHECKOUT, Release, unpack


def test_an_upgrade_keeps_the_weights_and_the_previous_release_still_imports_and_lists(database_url, tmp_path):
    previous, current, env = unpack("0.1.0", tmp_path), Release(CHECKOUT), {"GPULEDGER_DATABASE_URL": database_url}
    previous.command("migrate", env=env)
    current.command("migrate", env=env)
    assert query(database_url, "SELECT split FROM gpuledger.cost_settings") == [{"split": "weights"}]
    current.command("prices", "import", CASES / "own.csv", env=env)

    (tmp_path / "prices.csv").write_text("instance_type,region,capacity_type,price_per_hour\ng5.xlarge,,,1\n")
    previous.command("prices", "import", tmp_path / "prices.csv", "--replace", env=env)
    assert [row["instance_type"] for row in previous.answer(("prices", "list"), env)] == ["g5.xlarge"]
    stored = query(database_url, "SELECT price_per_hour FROM gpuledger.price_list ORDER BY 1")
    assert [row["price_per_hour"] for row in stored] == [1, 1.78, 3.29, 6.6, 1250.5]
