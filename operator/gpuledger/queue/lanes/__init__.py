"""Who waits, kept in order so that a decision need not look at them all."""
