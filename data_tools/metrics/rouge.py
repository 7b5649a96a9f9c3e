"""ROUGE-L (Lin, 2004): an F-measure of the longest common subsequence."""

from typing import ClassVar

import numpy as np
from jaxtyping import Float64, Int32, Int64
from numpy import ndarray

from data_tools.metrics.compiling import compiled
from data_tools.metrics.corpus import Comparisons, Corpus

_BETA = 1.2


class Rouge:
    """F = (1 + β²) P R / (R + β² P). The best P and the best R may be from different references."""

    names: ClassVar[tuple[str, ...]] = ("ROUGE_L",)

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus

    def statistics(self, comparisons: Comparisons) -> Float64[ndarray, "comparisons 2"]:
        """The score and a count of one, since a corpus gets the mean."""
        scores = _f_measures(comparisons, self._corpus.words, self._corpus.starts)
        return np.stack([scores, np.ones_like(scores)], axis=1)

    @staticmethod
    def values(statistics: Float64[ndarray, "n 2"]) -> Float64[ndarray, "n 1"]:
        return statistics[:, :1] / statistics[:, 1:]


@compiled
def _f_measures(
    comparisons: Comparisons,
    words: Int32[ndarray, " tokens"],
    starts: Int64[ndarray, " captions+1"],
) -> Float64[ndarray, " comparisons"]:
    scores = np.zeros(len(comparisons))
    for row in range(len(comparisons)):
        candidate, first, end = comparisons[row]
        own = words[starts[candidate] : starts[candidate + 1]]
        precision = recall = 0.0
        for reference in range(first, end):
            other = words[starts[reference] : starts[reference + 1]]
            common = _longest_common_subsequence(own, other)
            if common:
                precision = max(precision, common / len(own))
                recall = max(recall, common / len(other))
        if precision:
            scores[row] = (1 + _BETA**2) * precision * recall / (recall + _BETA**2 * precision)
    return scores


@compiled
def _longest_common_subsequence(first: Int32[ndarray, " m"], second: Int32[ndarray, " n"]) -> int:
    lengths = np.zeros(len(second), np.int64)  # one row of the usual table
    left = 0
    for word in first:
        left = diagonal = 0
        for column in range(len(second)):
            above = lengths[column]
            left = max(left, above, diagonal + (word == second[column]))
            lengths[column], diagonal = left, above
    return left
