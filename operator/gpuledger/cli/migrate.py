from gpuledger.cli.common.options import DatabaseUrl, required_url
from gpuledger.ledger import schema
from gpuledger.ledger.database import Database


def migrate(database_url: DatabaseUrl = None) -> None:
    """Bring the database to the current schema. The operator also does this by itself."""
    database = Database(required_url(database_url))
    result = schema.migrate(database)
    if result.newer:
        print(f"{database} has schema {result.after}, from a later release. This release works on it as it is.")
    elif result.before == result.after:
        print(f"{database} already has the current schema, {result.after}.")
    else:
        print(f"Migrated {database} to schema {result.after}.")
