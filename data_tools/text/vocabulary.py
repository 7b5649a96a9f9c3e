"""The words that a model knows, and captions as rows of their numbers."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

import numpy as np
from jaxtyping import Int, Int32

from data_tools.errors import check_range
from data_tools.tokenizer import Style, TokenUnit, to_text, to_tokens

END, START, UNKNOWN = 0, 1, 2
SPECIAL_WORDS = ("<end>", "<start>", "<unk>")
NO_WORD = -1
"""In a row of targets, a position that carries no loss."""

MAX_LENGTH = 256
_PAPER_MIN_COUNT = 5
_CAPTIONS_PER_COUNT = 1000


@dataclass(frozen=True)
class TokenConfig:
    """How a model's text becomes tokens, and its tokens text."""

    tokens: TokenUnit = "word"
    """Words or characters. If it is left out, text without spaces gets characters."""
    tokenizer_version: Annotated[int, "stored"] = field(default=2, kw_only=True)
    """Models of format version 1 keep 1, which suits only English. 2 suits every script."""

    def __post_init__(self) -> None:
        check_range("tokenizer_version", self.tokenizer_version, 1, 2)

    def tokenize(self, text: str) -> list[str]:
        return to_tokens(text, self.tokens, self._style)

    def detokenize(self, tokens: Sequence[str]) -> str:
        return to_text(tokens, self.tokens, self._style)

    @property
    def _style(self) -> Style:
        return "version 1" if self.tokenizer_version == 1 else "training"


@dataclass(frozen=True)
class TextConfig(TokenConfig):
    """How captions become tokens."""

    max_length: int = 16
    """Training captions are cut at this many tokens, and generated ones stop there. If it is left
    out, it grows to fit captions that would lose over a tenth of their tokens."""
    min_count: int | None = None
    """Rarer tokens are unknown. None: 5, or one for each 1,000 captions if that is less."""
    drop_unknown: bool = False
    """Take unknown tokens out of the training captions, in place of marking them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("--max-length", self.max_length, 1, MAX_LENGTH)
        check_range("--min-count", self.min_count, 1)


@dataclass(frozen=True)
class Vocabulary:
    """A word's number is its place in `words`, which starts with `SPECIAL_WORDS`."""

    words: tuple[str, ...]

    @classmethod
    def build(cls, captions: Sequence[Sequence[str]], min_count: int | None) -> "Vocabulary":
        """The words seen `min_count` times or more, the commonest first."""
        if min_count is None:
            min_count = min(_PAPER_MIN_COUNT, max(1, len(captions) // _CAPTIONS_PER_COUNT))
        counts = Counter(word for caption in captions for word in caption)
        kept = (word for word in counts if counts[word] >= min_count and word not in SPECIAL_WORDS)
        return cls((*SPECIAL_WORDS, *sorted(kept, key=lambda word: (-counts[word], word))))

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: str) -> bool:
        return word in self.numbers

    def number_of(self, word: str) -> int | None:
        return self.numbers.get(word)

    def encode(
        self, captions: Sequence[Sequence[str]], max_length: int
    ) -> Int32[np.ndarray, "captions max_length+1"]:
        """Each caption's targets: its words, END, and then `NO_WORD`.

        A caption that is cut gets no END, or the model would learn to stop on "with a".
        """
        targets = np.full((len(captions), max_length + 1), NO_WORD, np.int32)
        for row, caption in zip(targets, captions, strict=True):
            numbers = [self.numbers.get(word, UNKNOWN) for word in caption[:max_length]]
            if len(caption) <= max_length:
                numbers.append(END)
            row[: len(numbers)] = numbers
        return targets

    def decode(self, numbers: Iterable[int]) -> list[str]:
        """The words up to the first END."""
        words = []
        for number in numbers:
            if number in (END, NO_WORD):
                break
            words.append(self.words[number])
        return words

    @cached_property
    def numbers(self) -> dict[str, int]:
        # "<end>" in a user's caption is an unknown word, not the caption's end.
        return {word: n for n, word in enumerate(self.words) if n >= len(SPECIAL_WORDS)}


@dataclass(frozen=True)
class CaptionTable:
    targets: Int[np.ndarray, "captions steps"]
    """Rows of `Vocabulary.encode`, image after image."""
    starts: Int[np.ndarray, " images+1"]
    """Each image's first row."""

    @classmethod
    def build(
        cls, captions: Sequence[Sequence[Sequence[str]]], vocabulary: Vocabulary, text: TextConfig
    ) -> "CaptionTable":
        rows = [caption for image in captions for caption in image]
        if text.drop_unknown:
            rows = [[word for word in row if word in vocabulary] for row in rows]
        length = min(text.max_length, max(map(len, rows)))
        return cls(vocabulary.encode(rows, length), np.cumsum([0, *map(len, captions)]))

    @property
    def images(self) -> Int[np.ndarray, " captions"]:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    @property
    def lengths(self) -> Int[np.ndarray, " captions"]:
        return (self.targets != NO_WORD).sum(axis=1)

    def draw(
        self, images: Int[np.ndarray, "*shape"], generator: np.random.Generator
    ) -> Int[np.ndarray, "*shape"]:
        """The row of a random caption of each image."""
        return generator.integers(self.starts[images], self.starts[images + 1])
