"""When a waiting pod will start. Begin with starts.py."""
