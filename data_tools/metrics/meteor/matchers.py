"""Which words and phrases of a corpus may be matched with which, under each matcher."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Int32, Int64
from numpy import ndarray

from data_tools.metrics import keys
from data_tools.metrics.corpus import Corpus
from data_tools.metrics.meteor.paraphrases import LONGEST_PHRASE, paraphrases_among
from data_tools.metrics.meteor.stemmer import stem
from data_tools.metrics.meteor.word_lists import senses

EXACT, STEM, SYNONYM, PARAPHRASE = range(4)
Matching = Literal["exact", "synonyms", "paraphrases"]
"""Each includes those before it, and "synonyms" includes stems. Only "exact" suits any language."""


class Links(NamedTuple):
    """Phrases are numbered, the corpus's words first."""

    phrase_at: Int32[ndarray, "tokens lengths"]
    """The phrase of 1, 2, … words that starts at a token, or -1 where it has no paraphrase."""
    starts: Int64[ndarray, "matchers phrases+1"]
    """Where the phrases that a matcher links to a phrase begin in `targets`."""
    targets: Int32[ndarray, " links"]


def link(corpus: Corpus, matching: Matching) -> Links:
    words = np.arange(len(corpus.vocabulary))
    pairs = [np.stack([words, words])]
    if matching != "exact":
        pairs.append(_sharing(corpus.vocabulary, lambda word: [stem(word)]))
        pairs.append(_sharing(corpus.vocabulary, senses))
    phrase_at = corpus.words[:, None]
    if matching == "paraphrases":
        phrase_at, paraphrase_pairs = _link_paraphrases(corpus)
        pairs.append(paraphrase_pairs)

    phrases = np.arange(phrase_at.max(initial=-1) + 2)
    starts, targets, before = [], [], 0
    for sources, linked in pairs:
        order = np.argsort(sources, kind="stable")
        starts.append(before + np.searchsorted(sources[order], phrases))
        targets.append(linked[order])
        before += len(linked)
    return Links(
        np.ascontiguousarray(phrase_at), np.stack(starts), np.concatenate(targets).astype(np.int32)
    )


def _sharing(
    vocabulary: list[str], traits: Callable[[str], Iterable[str]]
) -> Int64[ndarray, "2 pairs"]:
    """All pairs of different words that have a trait in common."""
    holders = defaultdict(list)
    for number, word in enumerate(vocabulary):
        for trait in traits(word):
            holders[trait].append(number)
    pairs = {(a, b) for group in holders.values() for a in group for b in group if a != b}
    return np.array(list(pairs), np.int64).reshape(-1, 2).T


def _link_paraphrases(
    corpus: Corpus,
) -> tuple[Int32[ndarray, "tokens lengths"], Int64[ndarray, "2 pairs"]]:
    by_length = list(corpus.phrases(LONGEST_PHRASE))
    pairs = paraphrases_among(keys.distinct(np.concatenate([found for _, found in by_length])))
    word_keys = keys.word_keys(corpus.vocabulary)
    linked = keys.distinct(pairs.ravel())
    numbered = np.concatenate([word_keys, linked[~np.isin(linked, word_keys)]])
    order = np.argsort(numbered)
    in_order, numbers = numbered[order], np.append(order, -1)

    phrase_at = np.full((len(corpus.words), LONGEST_PHRASE), -1, np.int32)
    for column, (positions, found) in enumerate(by_length):
        phrase_at[positions, column] = numbers[keys.find(in_order, found)]
    return phrase_at, numbers[keys.find(in_order, pairs.ravel())].reshape(2, -1)
