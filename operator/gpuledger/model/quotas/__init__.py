"""A GpuQuota's spec, and what the queue saves in its status."""
