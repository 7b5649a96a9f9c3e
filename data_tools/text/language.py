"""What a set of captions shows of its language: whether it is English, and how it is spaced."""

import re
from collections.abc import Iterable

from data_tools.metrics.meteor.word_lists import function_words, senses
from data_tools.tokenizer import TokenUnit

_SAMPLED_TEXTS, _SAMPLED_CHARACTERS = 500, 500
_WORD = re.compile(r"[^\W\d_]+")
# Thai and Lao, Tibetan, Burmese, Khmer, Japanese kana, and Chinese characters.
_UNSPACED_LETTER = re.compile(
    "[\u0e00-\u0eff\u0f00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\uff66-\uff9f"
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"
)
# Words that English can't do without, and that its neighbours hardly use.
_ENGLISH_GRAMMAR = frozenset({"the", "and", "with", "of", "on", "at", "are", "from", "this"})
_GRAMMAR_SHARE = 0.04
# An English dictionary covers up to 0.65 of French and German captions.
_KNOWN_SHARE_WITH_GRAMMAR, _KNOWN_SHARE_ALONE = 0.5, 0.8
# Less than half, since a name in Latin letters is longer than several Chinese words.
_UNSPACED_SHARE = 0.3


def is_english(texts: Iterable[str]) -> bool:
    """Whether most of the letters are in words that an English dictionary has.

    Sentences with English grammar may hold many names and technical terms, and lists of keywords
    need no grammar. Text without any letters counts as English.
    """
    words = _sample_words(texts)
    if not words:
        return True
    known = {word for word in set(words) if word in function_words() or senses(word)}
    # Letters are counted, because many short words of other languages are English words too.
    known_share = sum(len(word) for word in words if word in known) / sum(map(len, words))
    has_grammar = sum(word in _ENGLISH_GRAMMAR for word in words) >= _GRAMMAR_SHARE * len(words)
    return known_share >= (_KNOWN_SHARE_WITH_GRAMMAR if has_grammar else _KNOWN_SHARE_ALONE)


def usual_unit(texts: Iterable[str]) -> TokenUnit:
    """Characters for a script that puts no spaces between its words, and words for any other.

    The script alone decides, so text that a segmenter has split gets the same unit as plain text.
    """
    letters = "".join(_sample_words(texts))
    unspaced = len(_UNSPACED_LETTER.findall(letters))
    return "character" if unspaced > _UNSPACED_SHARE * len(letters) else "word"


def _sample_words(texts: Iterable[str]) -> list[str]:
    """The runs of letters in an evenly spaced sample, in lower case."""
    texts = list(texts)
    sample = texts[:: len(texts) // _SAMPLED_TEXTS + 1]
    return [word for text in sample for word in _WORD.findall(text[:_SAMPLED_CHARACTERS].lower())]
