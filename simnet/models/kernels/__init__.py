"""Tuned arithmetic. A new layer needs none of it."""
