"""Captions to tokens and back, as COCO's evaluation splits them."""

from data_tools.text.tokenizer import TokenUnit, detokenize, tokenize

__all__ = ["TokenUnit", "detokenize", "tokenize"]
