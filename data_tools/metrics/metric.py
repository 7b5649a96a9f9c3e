"""What all metrics have in common.

A metric has two steps: a row of statistics for each image, and scores from a sum of such rows.
One row gives a caption's score, the sum of all rows gives the corpus's, and a weighted sum gives a
bootstrap sample's. So every metric gets its intervals and its paired test from the same code.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

import numba
import numpy as np
from jaxtyping import Float64
from numpy import ndarray

from data_tools.metrics.corpus import Comparisons
from data_tools.metrics.inputs import Submission
from data_tools.metrics.significance import Statistics, Values

_CHUNK_ROWS = 256


def ratios(sums: Float64[ndarray, "n 2*names"]) -> Float64[ndarray, "n names"]:
    """Columns come in pairs, a numerator and its denominator. 0 / 0 is undefined."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return sums[:, 0::2] / sums[:, 1::2]


@dataclass(frozen=True, eq=False)
class Metric:
    """An entry of the registry: one score, or several that come from the same statistics."""

    names: tuple[str, ...]
    statistics: Callable[[Submission], Statistics]
    values: Values = ratios
    lower_is_better: tuple[str, ...] = ()
    """Some of the `names`."""
    is_default: bool = True
    """Whether `evaluate` computes it without being asked."""
    has_image_scores: bool = True
    """False for what only a whole set of captions has, such as the number of words used."""
    needs_references: bool = True
    needs_images: bool = False
    needs_english: bool = False
    reads_objects: bool = False


class CorpusMetric(Protocol):
    """BLEU, METEOR, ROUGE-L or CIDEr, prepared to compare any captions of one corpus."""

    def statistics(
        self, comparisons: Comparisons
    ) -> Float64[ndarray, "comparisons statistics"]: ...

    @staticmethod
    def values(statistics: Float64[ndarray, "n statistics"]) -> Float64[ndarray, "n names"]: ...


def on_every_core(function: Callable[[ndarray], ndarray], rows: ndarray) -> ndarray:
    """Apply a row-wise function in threads: the compiled loops release the interpreter's lock."""
    chunks = np.split(rows, range(_CHUNK_ROWS, len(rows), _CHUNK_ROWS))
    threads = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    with ThreadPoolExecutor(threads) as pool:
        return np.concatenate(list(pool.map(function, chunks)))
