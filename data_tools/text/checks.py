"""Signs that the settings don't suit the text."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from data_tools.text.vocabulary import MAX_LENGTH, TextConfig, Vocabulary

Tokens = Sequence[str]

_WORRYING_SHARE = 0.1  # Flickr8k loses under 3% of its words in each way
_FITTING_SHARE = 0.95
# Runs of Chinese or Japanese, and of Thai, Lao, Burmese or Khmer, that are too long for one word.
_UNSPACED_PHRASE = re.compile(
    "[\u3040-\u30ff\u3400-\u9fff]{5}|[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]{15}"
)


@dataclass(frozen=True)
class WordLoss:
    """What the vocabulary and the length limit take from the training captions."""

    words: int
    vocabulary: int
    share_unknown: float
    share_cut: float

    @classmethod
    def of(cls, captions: Sequence[Tokens], text: TextConfig) -> "WordLoss":
        counts = Counter(word for tokens in captions for word in tokens)
        vocabulary, total = Vocabulary.build(captions, text.min_count), counts.total()
        known = [count for word, count in counts.items() if word in vocabulary]
        unknown = (total - sum(known)) / max(total, 1)
        return cls(total, len(known), unknown, _share_cut(captions, text.max_length))


def training_faults(captions: Sequence[Tokens], text: TextConfig) -> Iterator[tuple[str, str]]:
    """Each fault with its remedy, and the share of the tokens that it affects."""
    if (share := WordLoss.of(captions, text).share_unknown) > _WORRYING_SHARE:
        yield "many words are too rare for the vocabulary (lower --min-count)", f"{share:.1%}"
    yield from length_faults(captions, text.max_length, "raise --max-length")
    yield from spacing_faults(captions)


def fitting_length(captions: Sequence[Tokens], limit: int) -> int:
    """`limit`, unless it would cut many of the tokens. Then the length that nearly all fit in."""
    if _share_cut(captions, limit) <= _WORRYING_SHARE:
        return limit
    lengths = sorted(map(len, captions))
    return max(limit, min(lengths[int(_FITTING_SHARE * (len(lengths) - 1))], MAX_LENGTH))


def length_faults(captions: Sequence[Tokens], limit: int, remedy: str) -> Iterator[tuple[str, str]]:
    if (share := _share_cut(captions, limit)) > _WORRYING_SHARE:
        yield f"many words lie past the length limit ({remedy})", f"{share:.1%}"


def spacing_faults(captions: Iterable[Tokens]) -> Iterator[tuple[str, str]]:
    counts = Counter(word for tokens in captions for word in tokens)
    phrases = sum(count for word, count in counts.items() if _UNSPACED_PHRASE.search(word))
    if (share := phrases / max(counts.total(), 1)) > _WORRYING_SHARE:
        yield "many words are whole phrases without spaces (use --tokens character)", f"{share:.1%}"


def _share_cut(captions: Sequence[Tokens], limit: int) -> float:
    return sum(len(tokens[limit:]) for tokens in captions) / max(sum(map(len, captions)), 1)
