"""Records AWS Batch jobs in the ledger. `jobs`, `tasks` and `instances` only read what `aws` fetches."""
