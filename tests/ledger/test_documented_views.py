from docs.build.views import PRIVATE, columns_by_view
from tests.support.ledger import query


def test_the_docs_read_from_the_migrations_the_columns_that_postgres_makes(postgres):
    statement = """SELECT table_name, array_agg(column_name::text ORDER BY ordinal_position) AS names
                   FROM information_schema.views JOIN information_schema.columns USING (table_schema, table_name)
                   WHERE table_schema = 'gpuledger' GROUP BY 1"""
    made = {row["table_name"]: row["names"] for row in query(postgres.create_ledger(), statement)}
    assert columns_by_view() == {view: names for view, names in made.items() if view not in PRIVATE}
