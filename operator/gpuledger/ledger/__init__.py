"""The record of placements and machines in Postgres."""
