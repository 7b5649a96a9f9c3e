"""CIDEr-D (Vedantam, Zitnick and Parikh, 2015): clipped cosines of TF-IDF weighted n-grams."""

from typing import ClassVar

import numpy as np
from jaxtyping import Float64, Int32, Int64
from numpy import ndarray

from data_tools.metrics.compiling import compiled
from data_tools.metrics.corpus import ORDERS, Comparisons, Corpus
from data_tools.metrics.frequencies import SCALE, SIGMA, Frequencies, rarities


class Cider:
    """10 × the mean over orders and references of exp(-Δlength² / 2σ²) min(c, r) · r / |c| |r|."""

    names: ClassVar[tuple[str, ...]] = ("CIDEr",)

    def __init__(self, corpus: Corpus, frequencies: Frequencies) -> None:
        self._lengths = np.diff(corpus.starts)
        self._vectors = []
        captions = np.arange(len(self._lengths))
        for bags, rarity in zip(corpus.bags, rarities(frequencies, corpus), strict=True):
            weights = bags.counts * rarity[bags.ngrams]
            owners = np.repeat(captions, np.diff(bags.starts))
            norms = np.sqrt(np.bincount(owners, weights**2, minlength=len(captions)))
            self._vectors.append((bags.starts, bags.ngrams, weights, norms))
        # With one image, every n-gram is as common as can be, and has no weight.
        self._scale = SCALE if frequencies.images > 1 else np.nan

    def statistics(self, comparisons: Comparisons) -> Float64[ndarray, "comparisons 2"]:
        """The score and a count of one, since a corpus gets the mean."""
        cosines = [_mean_cosines(comparisons, self._lengths, *order) for order in self._vectors]
        scores = self._scale * np.sum(cosines, axis=0) / ORDERS
        return np.stack([scores, np.ones_like(scores)], axis=1)

    @staticmethod
    def values(statistics: Float64[ndarray, "n 2"]) -> Float64[ndarray, "n 1"]:
        return statistics[:, :1] / statistics[:, 1:]


@compiled
def _mean_cosines(
    comparisons: Comparisons,
    lengths: Int64[ndarray, " captions"],
    starts: Int64[ndarray, " captions+1"],
    ngrams: Int32[ndarray, " entries"],
    weights: Float64[ndarray, " entries"],
    norms: Float64[ndarray, " captions"],
) -> Float64[ndarray, " comparisons"]:
    means = np.zeros(len(comparisons))
    for row in range(len(comparisons)):
        candidate, first, end = comparisons[row]
        for reference in range(first, end):
            overlap = 0.0
            own, other = starts[candidate], starts[reference]
            while own < starts[candidate + 1] and other < starts[reference + 1]:
                gap = ngrams[own] - ngrams[other]
                if gap == 0:
                    overlap += min(weights[own], weights[other]) * weights[other]
                own += gap <= 0
                other += gap >= 0
            if overlap:
                penalty = np.exp(-((lengths[candidate] - lengths[reference]) ** 2) / (2 * SIGMA**2))
                means[row] += penalty * overlap / (norms[candidate] * norms[reference])
        means[row] /= end - first
    return means
