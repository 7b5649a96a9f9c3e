"""Comparing recipes, where both the training seeds and the test images are samples.

The images are dealt into groups, and each run gets a jackknife pseudo-value for each group. A
recipe is then a table of seeds by groups, whose variance splits into a part for the seeds, a part
for the images and their interaction (Obuchowski and Rockette, 1995; Hillis, 2007).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float


@dataclass(frozen=True)
class Runs:
    """One recipe's results in one metric."""

    scores: Float[np.ndarray, " seeds"]
    by_group: Float[np.ndarray, "seeds groups"]


@dataclass(frozen=True)
class Gap:
    value: float
    low: float
    """The ends of the 95% interval. They are NaN with one seed, which shows no spread."""
    high: float

    @property
    def verdict(self) -> str:
        if math.isnan(self.low):
            return "too few runs to tell"
        return "better" if self.low > 0 else "worse" if self.high < 0 else "can't tell apart"


def gap(first: Sequence[Runs], second: Sequence[Runs]) -> Gap:
    """The mean of the first recipes minus that of the second. All scored the same images."""
    from scipy.special import stdtrit

    terms = [(1 / len(first), runs) for runs in first]
    terms += [(-1 / len(second), runs) for runs in second]
    value = float(sum(weight * runs.scores.mean() for weight, runs in terms))
    if min(size for _, runs in terms for size in runs.by_group.shape) < 2:
        return Gap(value, math.nan, math.nan)

    # Each part is a variance and its degrees of freedom. The images' holds the interaction.
    by_group = np.sum([weight * runs.by_group.mean(axis=0) for weight, runs in terms], axis=0)
    images = by_group.var(ddof=1) / len(by_group), len(by_group) - 1
    seeds = [
        (weight**2 * runs.scores.var(ddof=1) / len(runs.scores), len(runs.scores) - 1)
        for weight, runs in terms
    ]
    counted_twice = sum(weight**2 * _interaction(runs.by_group) for weight, runs in terms)
    excess = sum(part for part, _ in seeds) - counted_twice
    variance = images[0] + max(excess, 0)
    if variance == 0:
        return Gap(value, value, value)
    # Satterthwaite's rule. A sum of parts has at least the freedom of its least free one, but
    # what was subtracted above can take the formula to nearly 0.
    parts = [images, *seeds] if excess > 0 else [images]
    freedom = variance**2 / sum(part**2 / count for part, count in parts)
    freedom = max(freedom, min(count for _, count in parts))
    margin = float(stdtrit(freedom, 0.975) * np.sqrt(variance))
    return Gap(value, value - margin, value + margin)


def _interaction(table: Float[np.ndarray, "seeds groups"]) -> float:
    """What the seeds' disagreement on single groups adds to the variance of the table's mean."""
    rest = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
    return float(np.square(rest).sum() / (len(rest) - 1) / (rest.shape[1] - 1) / rest.size)
