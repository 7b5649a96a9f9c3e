"""BLEU-1 to BLEU-4 (Papineni et al., 2002), with the closest reference length."""

from typing import ClassVar

import numpy as np
from jaxtyping import Float64, Int32, Int64
from numpy import ndarray

from data_tools.metrics.compiling import compiled
from data_tools.metrics.corpus import ORDERS, Comparisons, Corpus

# COCO's evaluation adds these above and below each fraction. They set the scores of short captions.
_ABOVE, _BELOW = 1e-15, 1e-9


class Bleu:
    """BLEU-n = brevity penalty × the geometric mean of the clipped precisions of orders 1 to n."""

    names: ClassVar[tuple[str, ...]] = ("Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4")

    def __init__(self, corpus: Corpus) -> None:
        self._bags = corpus.bags
        self._lengths = np.diff(corpus.starts)

    def statistics(self, comparisons: Comparisons) -> Float64[ndarray, "comparisons 9"]:
        """Matched n-grams of each order, all n-grams of each order, and the reference length."""
        matched = [_matched(comparisons, b.starts, b.ngrams, b.counts) for b in self._bags]
        lengths = self._lengths[comparisons[:, 0]]
        totals = [np.maximum(lengths - order, 0) for order in range(ORDERS)]
        closest = _closest_lengths(comparisons, self._lengths)
        return np.stack([*matched, *totals, closest], axis=1, dtype=np.float64)

    @staticmethod
    def values(statistics: Float64[ndarray, "n 9"]) -> Float64[ndarray, "n 4"]:
        matched, totals, reference_length = np.split(statistics, [ORDERS, 2 * ORDERS], axis=1)
        precisions = (matched + _ABOVE) / (totals + _BELOW)
        shortfall = (reference_length + _BELOW) / (totals[:, :1] + _ABOVE)
        brevity_penalty = np.exp(np.minimum(1 - shortfall, 0))
        return brevity_penalty * precisions.cumprod(axis=1) ** (1 / np.arange(1, ORDERS + 1))


@compiled
def _matched(
    comparisons: Comparisons,
    starts: Int64[ndarray, " captions+1"],
    ngrams: Int32[ndarray, " entries"],
    counts: Int32[ndarray, " entries"],
) -> Int64[ndarray, " comparisons"]:
    """Count a candidate's n-grams, each at most as often as some one reference has it."""
    matched = np.zeros(len(comparisons), np.int64)
    for row in range(len(comparisons)):
        candidate, first, end = comparisons[row]
        for own in range(starts[candidate], starts[candidate + 1]):
            allowed = 0
            for other in range(starts[first], starts[end]):
                if ngrams[other] == ngrams[own]:
                    allowed = max(allowed, counts[other])
            matched[row] += min(counts[own], allowed)
    return matched


@compiled
def _closest_lengths(
    comparisons: Comparisons, lengths: Int64[ndarray, " captions"]
) -> Int64[ndarray, " comparisons"]:
    """Of two references that are equally close in length, the shorter counts."""
    closest = np.empty(len(comparisons), np.int64)
    for row in range(len(comparisons)):
        candidate, first, end = comparisons[row]
        own, best = lengths[candidate], lengths[first]
        for length in lengths[first:end]:
            if (abs(length - own), length) < (abs(best - own), best):
                best = length
        closest[row] = best
    return closest
