"""Captures, simulated cameras, and the scores of a model on them."""
