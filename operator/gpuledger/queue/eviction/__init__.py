"""Who must go: borrowers for a guarantee, and holders that have timed out."""
