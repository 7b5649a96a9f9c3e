"""Tokenised captions as flat arrays, which is how every metric reads them."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Int32, Int64, UInt64
from numpy import ndarray

from data_tools.errors import InputError
from data_tools.metrics import keys
from data_tools.tokenizer import SPACE_TOKEN

MAX_TOKENS = 1000
"""The longest caption that is scored. Aligning two captions costs the product of their lengths."""
ORDERS = 4
"""BLEU and CIDEr count n-grams of one to four words."""

Comparisons: TypeAlias = Int64[ndarray, "comparisons 3"]
"""Rows of caption numbers: a candidate, its first reference, and one past its last reference."""


class Bags(NamedTuple):
    """The n-grams of one order. A caption's entries are distinct, and sorted by n-gram."""

    keys: UInt64[ndarray, " ngrams"]
    starts: Int64[ndarray, " captions+1"]
    ngrams: Int32[ndarray, " entries"]
    counts: Int32[ndarray, " entries"]


@dataclass(frozen=True)
class Corpus:
    """Caption `c` is `words[starts[c] : starts[c + 1]]`, as places in `vocabulary`."""

    vocabulary: list[str]
    words: Int32[ndarray, " tokens"]
    starts: Int64[ndarray, " captions+1"]

    @classmethod
    def index(cls, captions: Iterable[Sequence[str]]) -> "Corpus":
        places: defaultdict[str, int] = defaultdict(count().__next__)
        words, starts = array("i"), array("q", [0])
        for caption in captions:
            if isinstance(caption, str):
                raise InputError(
                    f"A caption must be a list of tokens here, not the string {caption[:60]!r}. "
                    "Give each image a list of captions, and pass each through `tokenize`."
                )
            if SPACE_TOKEN in caption:
                caption = [token for token in caption if token != SPACE_TOKEN]
            words.extend(map(places.__getitem__, caption))
            starts.append(len(words))
        return cls(list(places), np.array(words, np.int32), np.array(starts, np.int64))

    def __iter__(self) -> Iterator[list[str]]:
        for start, end in zip(self.starts[:-1].tolist(), self.starts[1:].tolist(), strict=True):
            yield [self.vocabulary[word] for word in self.words[start:end].tolist()]

    def phrases(
        self, longest: int
    ) -> Iterator[tuple[Int64[ndarray, " phrases"], UInt64[ndarray, " phrases"]]]:
        """For one word, two words and so on: where each such phrase starts, and its key."""
        token_keys = keys.word_keys(self.vocabulary)[self.words]
        caption_ends = np.repeat(self.starts[1:], np.diff(self.starts))
        positions, phrase_keys = np.arange(len(self.words)), token_keys
        yield positions, phrase_keys
        for length in range(1, longest):
            continues = positions + length < caption_ends[positions]
            positions = positions[continues]
            phrase_keys = keys.extend(phrase_keys[continues], token_keys[positions + length])
            yield positions, phrase_keys

    @cached_property
    def bags(self) -> list[Bags]:
        """One for each order of n-gram."""
        bags = []
        for positions, phrase_keys in self.phrases(ORDERS):
            ngram_keys, ngrams = np.unique(phrase_keys, return_inverse=True)
            captions = np.searchsorted(self.starts, positions, side="right") - 1
            entries, counts = np.unique(captions << 32 | ngrams, return_counts=True)
            starts = np.searchsorted(entries >> 32, np.arange(len(self.starts)))
            ngrams = (entries & 0xFFFFFFFF).astype(np.int32)
            bags.append(Bags(ngram_keys, starts, ngrams, counts.astype(np.int32)))
        return bags


def check_length(tokens: Sequence[str], place: str) -> None:
    if len(tokens) > MAX_TOKENS:
        raise InputError(
            f"{place} has {len(tokens):,} tokens, and at most {MAX_TOKENS:,} can be scored. "
            f"Shorten it. It starts: {' '.join(tokens[:8])[:60]}"
        )
