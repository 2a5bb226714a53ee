"""Carries out the queue's releases. Only the leader does this."""
