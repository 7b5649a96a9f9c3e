"""Meteor's score: a weighted F-measure of the aligned words, less a penalty for their disorder."""

from typing import ClassVar

import numpy as np
from jaxtyping import Float64
from numpy import ndarray

from data_tools.metrics.corpus import Comparisons, Corpus, check_length
from data_tools.metrics.meteor.alignment import align
from data_tools.metrics.meteor.matchers import Matching, link
from data_tools.metrics.meteor.normalizer import normalize
from data_tools.metrics.meteor.word_lists import function_words

_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75


class Meteor:
    """(1 - γ (chunks / matches)^β) P R / (α P + (1 - α) R), against the best reference.

    In P and R a content word weighs δ and a function word 1 - δ, times its matcher's weight.
    """

    names: ClassVar[tuple[str, ...]] = ("METEOR",)

    def __init__(self, corpus: Corpus, matching: Matching) -> None:
        corpus = Corpus.index(map(_words, corpus))
        # The list is English, so with exact matches all words weigh the same.
        listed = frozenset() if matching == "exact" else function_words()
        is_function = np.array([word in listed for word in corpus.vocabulary], bool)
        self._starts = corpus.starts
        self._links = link(corpus, matching)
        self._word_weights = np.where(is_function, 1 - _DELTA, _DELTA)[corpus.words]
        self._lengths = np.diff(corpus.starts)
        self._weights = np.diff(np.append(0, np.cumsum(self._word_weights))[corpus.starts])

    def statistics(self, comparisons: Comparisons) -> Float64[ndarray, "comparisons 6"]:
        """The matched and the whole weight of both captions, the mean matched words, the chunks."""
        candidates, firsts, ends = comparisons.T
        owners = np.repeat(np.arange(len(comparisons)), ends - firsts)
        first_rows = np.searchsorted(owners, np.arange(len(comparisons)))
        references = (firsts - first_rows)[owners] + np.arange(len(owners))
        pairs = np.stack([candidates[owners], references], axis=1)

        aligned = align(pairs, self._starts, self._word_weights, self._links)
        matched, words, chunks = aligned[:, :2], aligned[:, 2], aligned[:, 3]
        in_one_piece = (chunks == 1) & (words == self._lengths[pairs].sum(axis=1))
        statistics = np.column_stack(
            [matched, self._weights[pairs], words / 2, np.where(in_one_piece, 0, chunks)]
        )
        best_first = np.lexsort([-self.values(statistics)[:, 0], owners])
        return statistics[best_first[first_rows]]

    @staticmethod
    def values(statistics: Float64[ndarray, "n 6"]) -> Float64[ndarray, "n 1"]:
        own_matched, other_matched, own, other, matches, chunks = statistics.T
        with np.errstate(invalid="ignore"):  # 0 / 0 where nothing matches
            precision, recall = own_matched / own, other_matched / other
            f_measure = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
            scores = f_measure * (1 - _GAMMA * (chunks / matches) ** _BETA)
        return np.where(matches > 0, scores, 0.0)[:, None]


def _words(tokens: list[str]) -> list[str]:
    words = normalize(tokens)
    check_length(words, "A caption, as METEOR splits it,")
    return words
