"""Which resources are GPUs, of what model, and what part of a card."""
