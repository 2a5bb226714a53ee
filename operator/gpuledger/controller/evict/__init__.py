"""Carries out the queue's evictions. Only the leader does this."""
