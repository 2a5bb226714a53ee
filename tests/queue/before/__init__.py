"""Who is released, and why the others wait. Nothing here does I/O or reads a clock."""
