"""GPUs that are asked for by ResourceClaims."""
