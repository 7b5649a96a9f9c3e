"""Scores for one answer to a question: exact match, VQA's consensus, and WUPS. All are 0 to 1."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from data_tools.errors import InputError
from data_tools.io.progress import say

WUPS_THRESHOLDS = (0.9, 0.0)

_PEOPLE_FOR_FULL_MARKS = 3
_MARKS = ';/[]"{}()=+\\_-><@`,?!'
_ARTICLES = ("a", "an", "the")
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten"
_DIGITS = {"none": "0"} | {word: str(n) for n, word in enumerate(_NUMBER_WORDS.split())}
# The words that take each ending. Those that would be mistaken, as "well" for "we'll", are absent.
_STEMS_BY_ENDING = {
    "n't": "ai are ca could did does do had has have is might must need ought sha should was were "
    "wo would",
    "'ve": "could might must not should they we what where who would you",
    "'d": "he how it someone something there they where who you",
    "'ll": "how it somebody someone something they what who why you",
    "'re": "there they what why you",
    "'s": "he how somebody someone that there what when where who why",
}
_CONTRACTIONS = {
    word.replace("'", ""): word
    for word in (
        *(stem + ending for ending, stems in _STEMS_BY_ENDING.items() for stem in stems.split()),
        *("ma'am", "o'clock", "'twas", "y'all"),
    )
}


def exact_match(answer: str, truth: str) -> float:
    """Letter case and white space don't count."""
    return float(answer.lower().split() == truth.lower().split())


def consensus(answer: str, people: Sequence[str]) -> float:
    """VQA's accuracy: min(1, agreeing people / 3), averaged over leaving each person out.

    Of ten people, 0, 1, 2, 3 and 4 who agree give 0, 0.3, 0.6, 0.9 and 1. Antol et al., 2015.
    """
    answer, people = answer.strip(), [given.strip() for given in people]
    if len(set(people)) > 1:  # VQA's scorer takes a unanimous answer letter for letter
        answer, people = normalise(answer), [normalise(given) for given in people]
    agreeing = people.count(answer)
    marks = (min(1, (agreeing - (given == answer)) / _PEOPLE_FOR_FULL_MARKS) for given in people)
    return sum(marks) / len(people)


def normalise(answer: str) -> str:
    """An answer as VQA compares it: "The two T-shirts." becomes "2 t shirts"."""
    answer = answer.replace("\n", " ").replace("\t", " ")
    has_thousands = re.search(r"\d,\d", answer)
    gaps = {
        mark: "" if has_thousands or f"{mark} " in answer or f" {mark}" in answer else " "
        for mark in _MARKS
        if mark in answer
    }
    words = re.sub(r"\.(?!\d)", "", answer.translate(str.maketrans(gaps))).lower().split()
    return " ".join(
        _DIGITS.get(word) or _CONTRACTIONS.get(word, word)
        for word in words
        if word not in _ARTICLES
    )


class Wups:
    """Wu-Palmer similarity of two words' closest noun senses. Malinowski and Fritz, 2014.

    WordNet is NLTK's, and is downloaded if it is missing.
    """

    def __init__(self) -> None:
        self._wordnet = _wordnet()
        self._similarity = cache(self._closest_senses)

    def __call__(self, answer: str, truth: str, threshold: float) -> float:
        """A similarity below `threshold` counts a tenth."""
        if exact_match(answer, truth):
            return 1.0
        similarity = self._similarity(truth, answer)
        return similarity if similarity >= threshold else 0.1 * similarity

    def _closest_senses(self, *words: str) -> float:
        firsts, seconds = (self._wordnet.synsets("_".join(word.split()), "n") for word in words)
        return max((a.wup_similarity(b) or 0.0 for a in firsts for b in seconds), default=0.0)


def _wordnet() -> Any:
    import nltk

    try:
        nltk.corpus.wordnet.ensure_loaded()
    except LookupError:
        say("Downloading WordNet with NLTK")
        if not nltk.download("wordnet", quiet=True):
            raise InputError(
                "WUPS needs WordNet, and NLTK can't download it. Run `python -m nltk.downloader "
                "wordnet` where there is a network, and set NLTK_DATA to a copy of its nltk_data "
                "folder. Or leave --wups out."
            ) from None
    return nltk.corpus.wordnet
