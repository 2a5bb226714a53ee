"""What a node tells about its machine and its cards."""
