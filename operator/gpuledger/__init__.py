"""Queues GPU pods by quota, and remembers where each task ran."""
