"""Frozen records, and the pure functions that read them from Kubernetes objects."""
