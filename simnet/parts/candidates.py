"""The captions that parts score: as text, or as ids inside an exported search."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from data_tools.text.vocabulary import NO_WORD, TokenConfig
from simnet.models.tokenizers import Tokenizer
from simnet.parts.arrays import namespace

Texts = Sequence[Sequence[str]]


class Tokens(NamedTuple):
    ids: Int[Any, "images captions length"]
    """The end token fills each caption up."""
    tokenizer: Tokenizer
    """Each of its tokens is a word to the parts."""


Candidates = Texts | Tokens
"""Equally many captions for each image. Only a part that `IS_TRACEABLE` ever gets `Tokens`."""


def word_numbers(
    captions: Candidates, text: TokenConfig, numbers: Mapping[str, int], unknown: int
) -> Int[Any, "images captions length"]:
    """`NO_WORD` fills each caption up. Other words get numbers of their own, from `unknown` on."""
    if not isinstance(captions, Tokens):
        rows = [text.tokenize(caption) for own in captions for caption in own]
        return as_numbers(rows, numbers, unknown).reshape(len(captions), len(captions[0]), -1)
    ids, tokenizer = captions
    (table,) = as_numbers([list(map(tokenizer.spell, range(tokenizer.size)))], numbers, unknown)
    table[tokenizer.end] = NO_WORD
    return namespace(ids).asarray(table)[ids]


def as_numbers(
    rows: Sequence[Sequence[str]], numbers: Mapping[str, int], unknown: int
) -> Int[np.ndarray, "rows length"]:
    others: dict[str, int] = {}
    found = np.full((len(rows), max(1, *map(len, rows))), NO_WORD, np.int32)
    for row, words in zip(found, rows, strict=True):
        row[: len(words)] = [
            numbers[word] if word in numbers else others.setdefault(word, unknown + len(others))
            for word in words
        ]
    return found
