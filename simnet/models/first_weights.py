"""The built-in decoder's weights that come from the training data, before any training."""

import numpy as np
from jaxtyping import Float

from data_tools.features.regions import ImageFeatures, RegionStore
from data_tools.io.tensor_files import Tensors
from data_tools.text.vocabulary import NO_WORD, CaptionTable

_BLOCK, _REGIONS_FOR_STATISTICS = 4096, 20_000
_VARIANCE_FLOOR = 0.01  # of the mean variance, so that a nearly dead feature isn't blown up
# Adam moves every weight alike, so thousands of unit inputs would saturate the gates within steps.
_FEATURE_LENGTH = 6


def first_weights(images: ImageFeatures, table: CaptionTable, vocabulary_size: int) -> Tensors:
    """The inputs' statistics, and output biases that give each word its frequency."""
    mean, divisor = _statistics(images.vectors)
    counts = np.bincount(table.targets[table.targets != NO_WORD], minlength=vocabulary_size)
    odds = np.log1p(counts)
    weights = {"feature_mean": mean, "feature_divisor": divisor, "words.bias": odds - odds.mean()}
    if images.regions is not None:
        weights["regions.mean"], weights["regions.divisor"] = _statistics(_sample(images.regions))
    return weights


def _sample(regions: RegionStore | np.ndarray) -> Float[np.ndarray, "regions width"]:
    """From evenly spaced images, since all of them needn't fit in memory."""
    images, count, width = regions.shape
    stride = -(-images * count // _REGIONS_FOR_STATISTICS)
    return regions[np.arange(0, images, stride)].reshape(-1, width)


def _statistics(rows: Float[np.ndarray, "rows width"]) -> tuple[np.ndarray, np.ndarray]:
    mean = rows.mean(axis=0, dtype=np.float64)
    blocks = (rows[start : start + _BLOCK] for start in range(0, len(rows), _BLOCK))
    variance = sum(np.square(block - mean).sum(axis=0) for block in blocks) / len(rows)
    deviation = np.sqrt(variance + (_VARIANCE_FLOOR * np.mean(variance) or 1))
    return mean, deviation * max(1, np.sqrt(len(mean)) / _FEATURE_LENGTH)
