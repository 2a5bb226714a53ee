"""A real local control plane and Postgres, with simulated nodes."""
