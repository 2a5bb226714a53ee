"""The rules of release. Each is a function of a snapshot."""
