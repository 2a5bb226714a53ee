"""A real control plane and Postgres on loopback, with simulated nodes. The tests use it too."""
