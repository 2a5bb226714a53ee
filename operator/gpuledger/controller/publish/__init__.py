"""Tells people what the queue knows: marks, Events and quotas' statuses."""
