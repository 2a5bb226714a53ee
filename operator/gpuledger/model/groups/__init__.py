"""Which pods need their GPUs together, and how many they are."""
