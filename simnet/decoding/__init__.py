"""Searching and sampling captions. These know the decoder protocol, and no model."""
