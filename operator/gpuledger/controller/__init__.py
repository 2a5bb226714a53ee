"""The operator: watches, admission, releases, status, leadership and metrics."""
