"""Writes down what the answers work out: summaries of days, and the statements of closed months."""
