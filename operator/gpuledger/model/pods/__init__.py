"""What a pod tells, and what gpuledger has written on it."""
