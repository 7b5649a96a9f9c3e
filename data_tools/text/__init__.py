"""Captions as tokens, as numbers and as batches."""
