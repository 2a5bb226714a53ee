"""Whether this replica may act, and what a new leader must make up first."""
