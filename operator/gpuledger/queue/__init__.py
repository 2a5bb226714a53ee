"""Pure decisions: who is released, and why the others wait."""
