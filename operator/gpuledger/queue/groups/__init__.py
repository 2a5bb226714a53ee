"""Pods that need their GPUs together, and pods that replace others."""
