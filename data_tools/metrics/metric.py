"""What all metrics have in common, and running them on every core."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar, Protocol

import numba
import numpy as np
from jaxtyping import Float64
from numpy import ndarray

from data_tools.metrics.corpus import Comparisons, Corpus

_CHUNK_ROWS = 256


class Metric(Protocol):
    """A metric over one corpus, in two steps.

    Statistics add up: one row gives a caption's score, the sum of all rows gives the corpus's, and
    a weighted sum gives a bootstrap sample's.
    """

    names: ClassVar[tuple[str, ...]]

    def statistics(
        self, comparisons: Comparisons
    ) -> Float64[ndarray, "comparisons statistics"]: ...

    @staticmethod
    def values(statistics: Float64[ndarray, "n statistics"]) -> Float64[ndarray, "n names"]: ...


def mean_over_images(name: str, function: Callable[..., float], corpus: Corpus) -> Metric:
    """The metric that averages `function(caption, references)`, which takes lists of tokens."""
    captions = list(corpus)

    class Mean:
        names: ClassVar[tuple[str, ...]] = (name,)

        def statistics(self, comparisons: Comparisons) -> Float64[ndarray, "comparisons 2"]:
            rows = [(function(captions[c], captions[a:b]), 1) for c, a, b in comparisons.tolist()]
            return np.array(rows, np.float64)

        @staticmethod
        def values(statistics: Float64[ndarray, "n 2"]) -> Float64[ndarray, "n 1"]:
            return statistics[:, :1] / statistics[:, 1:]

    return Mean()


def on_every_core(function: Callable[[ndarray], ndarray], rows: ndarray) -> ndarray:
    """Apply a row-wise function in threads: the compiled loops release the interpreter's lock."""
    chunks = np.split(rows, range(_CHUNK_ROWS, len(rows), _CHUNK_ROWS))
    threads = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    with ThreadPoolExecutor(threads) as pool:
        return np.concatenate(list(pool.map(function, chunks)))
