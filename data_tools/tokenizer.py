"""The tokenizer's public names. It is implemented in `data_tools.text.tokenizer`."""

from data_tools.text.tokenizer import TokenUnit, detokenize, tokenize

__all__ = ["TokenUnit", "detokenize", "tokenize"]
