"""The tree of quotas, the accounts in it, and whether a request fits them."""
