"""Who waits, who holds GPUs, and what has been used. It decides nothing."""
