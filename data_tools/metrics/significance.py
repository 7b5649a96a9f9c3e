"""How far a score depends on which images happened to be in the test set."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from jaxtyping import Float64
from numpy import ndarray

from data_tools.errors import InputError

Statistics: TypeAlias = Float64[ndarray, "images statistics"]
Values: TypeAlias = Callable[[Float64[ndarray, "n statistics"]], Float64[ndarray, "n metrics"]]
"""Turns sums of statistics into scores."""

_BLOCK_CELLS = 1_000_000  # samples × images held at a time


@dataclass(frozen=True)
class Difference:
    """One system's score minus another's, on the same images."""

    value: float
    interval: tuple[float, float]
    """95%, from the paired bootstrap."""
    p_value: float
    """Two-sided, from approximate randomisation."""


def bootstrap(
    statistics: Statistics, values: Values, samples: int, seed: int
) -> Float64[ndarray, "samples metrics"]:
    """Scores of test sets drawn with replacement. One seed draws the same sets for any system."""
    random, images = np.random.default_rng(seed), len(statistics)
    sums = []
    for size in _blocks(samples, images):
        draws = random.integers(images, size=(size, images)) + images * np.arange(size)[:, None]
        times_drawn = np.bincount(draws.ravel(), minlength=draws.size).reshape(size, images)
        sums.append(times_drawn.astype(np.float64) @ statistics)
    scores = values(np.concatenate(sums))
    return scores if images > 1 else np.full_like(scores, np.nan)  # one image shows no spread


def central_95(samples: Float64[ndarray, "samples metrics"]) -> list[tuple[float, float]]:
    """A sample in which a share has nothing to count is left out for that metric."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # if all are
        ends = np.nanpercentile(samples, [2.5, 97.5], axis=0)
    return [(low, high) for low, high in ends.T.tolist()]


def paired_test(
    first: Statistics, second: Statistics, values: Values, samples: int, seed: int
) -> list[Difference]:
    """The p-value is the share of random swaps of the two systems' captions that differ as much."""
    first_sum, second_sum = first.sum(axis=0, keepdims=True), second.sum(axis=0, keepdims=True)
    observed = (values(first_sum) - values(second_sum))[0]
    intervals = central_95(
        bootstrap(first, values, samples, seed) - bootstrap(second, values, samples, seed)
    )
    random = np.random.default_rng(seed)
    as_large = np.zeros(len(observed))
    for size in _blocks(samples, len(first)):
        swapped = random.integers(2, size=(size, len(first))).astype(np.float64)
        moved = swapped @ (second - first)
        by_chance = values(first_sum + moved) - values(second_sum - moved)
        as_large += (np.abs(by_chance) >= np.abs(observed) - 1e-12).sum(axis=0)
    p_values = np.where(np.isnan(observed), np.nan, (as_large + 1) / (samples + 1))
    return list(map(Difference, observed.tolist(), intervals, p_values.tolist()))


def _blocks(samples: int, images: int) -> Iterator[int]:
    if samples < 1:
        raise InputError(f"The number of samples must be 1 or more, not {samples}.")
    size = max(1, _BLOCK_CELLS // images)
    for start in range(0, samples, size):
        yield min(size, samples - start)
