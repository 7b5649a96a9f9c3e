"""A decoder's tokens: how its text becomes ids, and its ids text. No JAX here."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, is_dataclass, replace
from itertools import takewhile
from typing import Any, NamedTuple, Protocol, Self

import msgspec
import numpy as np

from data_tools.text.endings import SEARCH_MARGIN, find_dangling_words
from data_tools.text.sentences import with_capital, with_full_stop, with_right_articles
from data_tools.text.vocabulary import (
    END,
    NO_WORD,
    SPECIAL_WORDS,
    START,
    UNKNOWN,
    CaptionTable,
    TextConfig,
    Vocabulary,
)

_SIGNS_OF_ENGLISH = ("a", "an", "the", "with")


class SpecialIds(NamedTuple):
    """What a search must know of a decoder's tokens."""

    start: int
    end: int
    never_written: tuple[int, ...] = ()
    never_last: tuple[int, ...] = ()


class ImageCaptions(NamedTuple):
    """Each image's captions."""

    texts: Sequence[Sequence[str]]
    words: Sequence[Sequence[Sequence[str]]]
    """The same, split as `--tokens` says."""

    def take(self, images: slice) -> "ImageCaptions":
        return ImageCaptions(self.texts[images], self.words[images])


class Tokenizer(ABC):
    """Set the four numbers, and define `encode` and `decode`.

    To learn from the training captions, make it a dataclass and define `fit`. Its fields are then
    saved with the model.
    """

    size: int
    """Ids run from 0 to one less than this."""
    start: int
    """The id that the decoder reads before a caption's first token."""
    end: int
    """The id that follows a caption's last token."""
    max_length: int
    """Captions are cut at this many tokens."""

    @classmethod
    def fit(cls, captions: ImageCaptions, text: TextConfig) -> Self:
        """Make one for the training captions, whose `texts` has a list for each image."""
        return cls()

    @abstractmethod
    def encode(self, caption: str) -> Sequence[int]:
        """A caption's ids, without `start` and `end`."""

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """The caption that these ids spell."""

    @property
    def special(self) -> SpecialIds:
        return SpecialIds(self.start, self.end, never_written=tuple({self.start} - {self.end}))

    @property
    def inventory(self) -> Hashable:
        """It is equal for two tokenizers whose ids mean the same."""
        return type(self).__name__, repr(self.save())

    def continued(self, fitted: Self) -> Self:
        """The tokenizer for further training, given one that was fitted to the new captions."""
        return self

    def with_endings(self, captions: ImageCaptions) -> Self:
        """A copy that knows, from these captions, which tokens can't end one."""
        return self

    def id_of(self, word: str) -> int | None:
        """A guide rewards only words that are one token."""
        return None

    def table(self, captions: ImageCaptions, max_length: int | None = None) -> CaptionTable:
        """Training targets. A caption that is cut gets no `end`."""
        rows = [self.encode(text) for image in captions.texts for text in image]
        length = min(max_length or self.max_length, max(map(len, rows)))
        targets = np.full((len(rows), length + 1), NO_WORD, np.int32)
        for target, ids in zip(targets, rows, strict=True):
            ids = [*ids, self.end] if len(ids) <= length else ids[:length]
            target[: len(ids)] = ids
        return CaptionTable(targets, np.cumsum([0, *map(len, captions.texts)]))

    def spell(self, token: int) -> str:
        return self.decode([token])

    def until_end(self, ids: Sequence[int]) -> list[int]:
        return list(takewhile(lambda each: each != self.end, ids))

    def encode_known(self, text: str) -> Sequence[int]:
        """Without any tokens that stand for unknown words."""
        return self.encode(text)

    def decode_with_prefix(self, ids: Sequence[int], prefix: str) -> str:
        """`ids` begin with those of `encode_known`."""
        return self.decode(ids)

    def as_sentence(self, caption: str, finished: bool, prefix: str) -> str:
        """A caption that `decode` gave, as people would write it."""
        return caption

    def save(self) -> dict[str, Any]:
        """Keys of model.json."""
        return {"tokenizer": asdict(self) if is_dataclass(self) else {}}

    @classmethod
    def load(cls, document: Mapping[str, Any], text: TextConfig) -> Self:
        return msgspec.convert(document["tokenizer"], cls) if is_dataclass(cls) else cls()


class TokenizerKind(Protocol):
    """A `Tokenizer` class, or anything else that makes them."""

    def fit(self, captions: ImageCaptions, text: TextConfig) -> Tokenizer: ...

    def load(self, document: Mapping[str, Any], text: TextConfig) -> Tokenizer: ...


@dataclass(frozen=True)
class WordTokenizer(Tokenizer):
    """The built-in decoder's: a vocabulary of the training captions' words or characters."""

    text: TextConfig
    vocabulary: Vocabulary
    dangling: frozenset[str] = frozenset()
    """The words that can't end a caption."""

    start, end = START, END

    @property
    def size(self) -> int:  # type: ignore[override]
        return len(self.vocabulary)

    @property
    def max_length(self) -> int:  # type: ignore[override]
        return self.text.max_length

    @classmethod
    def fit(cls, captions: ImageCaptions, text: TextConfig) -> Self:
        rows = [caption for image in captions.words for caption in image]
        return cls(text, Vocabulary.build(rows, text.min_count)).with_endings(captions)

    def with_endings(self, captions: ImageCaptions) -> Self:
        rows = [caption for image in captions.words for caption in image if caption]
        if 2 * sum(row[-1] in self.vocabulary for row in rows) < len(rows):
            return self  # most captions end on a word that is never written
        found = find_dangling_words(rows, self.text.tokens, SEARCH_MARGIN)
        return replace(self, dangling=self.dangling | found.intersection(self.vocabulary.words))

    def encode(self, caption: str) -> list[int]:
        return [self.id_of(word) or UNKNOWN for word in self.text.tokenize(caption)]

    def decode(self, ids: Sequence[int]) -> str:
        return self.text.detokenize(self.vocabulary.decode(ids))

    @property
    def special(self) -> SpecialIds:
        never_last = (n for n, word in enumerate(self.vocabulary.words) if word in self.dangling)
        return SpecialIds(START, END, (START, UNKNOWN), tuple(never_last))

    @property
    def inventory(self) -> Hashable:
        return self.vocabulary.words

    def continued(self, fitted: Self) -> Self:
        """New words come last. A word that was dangling stays so."""
        words = tuple(dict.fromkeys([*self.vocabulary.words, *fitted.vocabulary.words]))
        dangling = self.dangling | fitted.dangling
        return replace(fitted, vocabulary=Vocabulary(words), dangling=dangling)

    def id_of(self, word: str) -> int | None:
        return self.vocabulary.number_of(word)

    def table(self, captions: ImageCaptions, max_length: int | None = None) -> CaptionTable:
        text = replace(self.text, max_length=max_length or self.max_length)
        return CaptionTable.build(captions.words, self.vocabulary, text)

    def spell(self, token: int) -> str:
        return self.vocabulary.words[token]

    def encode_known(self, text: str) -> list[int]:
        return [each for each in self.encode(text) if each != UNKNOWN]

    def decode_with_prefix(self, ids: Sequence[int], prefix: str) -> str:
        """The prefix stands as it was typed."""
        rest = self.vocabulary.decode(ids)[len(self.encode_known(prefix)) :]
        return self.text.detokenize([prefix.strip(), *rest])

    def as_sentence(self, caption: str, finished: bool, prefix: str) -> str:
        typed = prefix.strip()
        rest = caption.removeprefix(typed)
        if all(word in self.vocabulary for word in _SIGNS_OF_ENGLISH):
            rest = with_right_articles(rest)
        sentence = typed + rest if typed else with_capital(rest)
        return with_full_stop(sentence) if finished else sentence

    def save(self) -> dict[str, Any]:
        return {"dangling": sorted(self.dangling), "vocabulary": self.vocabulary.words}

    @classmethod
    def load(cls, document: Mapping[str, Any], text: TextConfig) -> Self:
        words = msgspec.convert(document["vocabulary"], tuple[str, ...])
        if words[: len(SPECIAL_WORDS)] != SPECIAL_WORDS:
            raise ValueError("the vocabulary lacks its special words")
        return cls(text, Vocabulary(words), msgspec.convert(document["dangling"], frozenset[str]))
