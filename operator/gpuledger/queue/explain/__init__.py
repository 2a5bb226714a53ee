"""What people are told: words for a verdict, places in line, and how each quota stands."""
