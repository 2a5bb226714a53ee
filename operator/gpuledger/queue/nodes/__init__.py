"""What each node offers and holds, and where a pod or a group fits."""
