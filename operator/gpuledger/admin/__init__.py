"""What people do to a cluster from the command line, with no operator."""
