"""An embedding of features in which nearness predicts ψ, and the weights of an image's nearest.

The constants were chosen on Flickr8k's validation images.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Float32, Int

from simnet.parts.arrays import in_blocks, namespace, solve_definite, unit_length

FeatureRows = Float[np.ndarray, "images width"]

_TOPICS, _PHRASES_FOR_TOPICS = 512, 30_000
_RIDGE = 1.5
_FOLDS = 5
_BLOCK, _QUERIES_AT_A_TIME = 4096, 256
# A copy is an image at under a tenth of the usual distance to the fifth nearest.
_COPY_SHARE, _USUAL_RANK, _SMALLEST_DISTANCE = 0.1, 5, 1e-4


class Kernel(NamedTuple):
    """Two images covary by exp(sharpness (cos - 1)), and each has `ridge` as its own noise."""

    sharpness: float
    ridge: float


class Neighbours(NamedTuple):
    images: Int[np.ndarray, "queries count"]
    weights: Float[np.ndarray, "queries count"]
    """Each row sums to 1."""

    def mean(self, values: "np.ndarray | scipy.sparse.csr_array") -> Any:
        """The weighted mean of the neighbours' rows of `values`."""
        queries, count = self.images.shape
        entries = self.weights.ravel(), self.images.ravel(), np.arange(queries + 1) * count
        return scipy.sparse.csr_array(entries, (queries, values.shape[0])) @ values


def find_topics(phrases: "scipy.sparse.csr_array") -> Float32[np.ndarray, "images topics"]:
    """Short vectors t with t_i · t_j ≈ ψ_ij: the phrase vectors' strongest directions first."""
    from sklearn.utils.extmath import randomized_svd

    if not (common := phrases[:, :_PHRASES_FOR_TOPICS]).nnz:
        return np.zeros((phrases.shape[0], 1), np.float32)
    left, strengths, _ = randomized_svd(
        common, min(_TOPICS, *common.shape), n_iter=3, random_state=0
    )
    return (left * strengths).astype(np.float32)


class Regression:
    """Fits x_i M x_j to ψ_ij = t_i · t_j over all pairs of images, with a ridge on each side.

    The sum over pairs factors, so M = A Aᵀ for the ridge regression A of t on x, and no pair is
    ever formed. x is the features, centred and of unit length.
    """

    def __init__(self, features: FeatureRows, mean: np.ndarray, topics: FeatureRows) -> None:
        self._features, self._mean, self._topics = features, mean, topics
        is_wide = len(features) < len(mean)
        self._sums = None if is_wide else self._moments(np.arange(len(features)))

    def projection(
        self, without: Int[np.ndarray, " images"] | None = None
    ) -> Float32[np.ndarray, "width embedding"]:
        """Its cosines follow the root of M, which lets weak topics count too."""
        left_out = np.empty(0, int) if without is None else without
        directions, strengths, _ = scipy.linalg.svd(self._coefficients(left_out), False)
        projection = directions * np.sqrt(strengths.clip(1e-12))
        return projection / np.abs(projection).max()

    def _coefficients(self, without: Int[np.ndarray, " images"]) -> np.ndarray:
        if self._sums is None:  # with fewer images than features, the dual form is smaller
            x = embed(np.delete(self._features, without, axis=0), self._mean, None)
            return x.T @ _ridge_solution(x @ x.T, np.delete(self._topics, without, axis=0))
        sums = zip(self._sums, self._moments(without), strict=True)
        return _ridge_solution(*(whole - part for whole, part in sums))

    def _moments(self, images: Int[np.ndarray, " images"]) -> tuple[np.ndarray, np.ndarray]:
        width = len(self._mean)
        gram, cross = (np.zeros((width, n), np.float32) for n in (width, self._topics.shape[1]))
        for some in _blocks(images, _BLOCK):
            x = embed(self._features[some], self._mean, None)
            gram += x.T @ x
            cross += x.T @ self._topics[some]
        return gram, cross

    def held_out_neighbours(self, count: int, kernel: Kernel) -> Neighbours:
        """Each training image's neighbours, by an embedding that was fitted without it.

        One that had seen its captions would find better neighbours than any new image gets.
        """
        total = len(self._features)
        shape = total, min(count, total - 1)
        found = Neighbours(np.empty(shape, np.int32), np.empty(shape, np.float32))
        for fold in np.array_split(np.random.default_rng(0).permutation(total), min(_FOLDS, total)):
            keys = embed(self._features, self._mean, self.projection(without=fold))
            parts = find_neighbours(keys[fold], keys, shape[1], kernel, skip_copies=True)
            found.images[fold], found.weights[fold] = parts
        return found


def _ridge_solution(gram: np.ndarray, sides: np.ndarray) -> np.ndarray:
    gram = gram + _RIDGE * np.eye(len(gram), dtype=np.float32)
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), sides)


def embed(features: FeatureRows, mean: np.ndarray, projection: np.ndarray | None) -> FeatureRows:
    """Unit-length rows. Without a projection, their products are the centred cos."""

    def embedded(some: FeatureRows) -> FeatureRows:
        centred = unit_length(some - mean[None, :])
        return centred if projection is None else unit_length(centred @ projection)

    return in_blocks(embedded, features, _BLOCK)


def find_neighbours(
    queries: FeatureRows,
    keys: FeatureRows,
    count: int,
    kernel: Kernel | None,
    skip_copies: bool = False,
) -> Neighbours:
    """Without a kernel the weights are equal, as Devlin et al. (2015) have them."""
    shape = len(queries), min(count, len(keys))
    found = Neighbours(np.empty(shape, np.int32), np.full(shape, 1 / shape[1], np.float32))
    nearest_allowed = 1 - _copy_distance(keys) if skip_copies else np.inf
    for some in _blocks(np.arange(len(queries)), _QUERIES_AT_A_TIME):
        cosines = queries[some] @ keys.T
        cosines[cosines > nearest_allowed] = -np.inf
        found.images[some] = np.sort(np.argpartition(-cosines, shape[1] - 1)[:, : shape[1]])
        if kernel is None:
            continue
        for query, row in zip(some, cosines, strict=True):
            allowed = row[own := found.images[query]] > -np.inf  # a small set may run out
            found.weights[query] = 0
            if allowed.any():
                weights = kriging_weights(queries[query], keys[own[allowed]], kernel)
                found.weights[query, allowed] = weights
    return found


def kriging_weights(
    query: Float[np.ndarray, " width"], neighbours: FeatureRows, kernel: Kernel
) -> Float[np.ndarray, " count"]:
    """The weights, summing to 1, of kernel ridge regression with an unknown mean.

    Near copies share one vote, and a negative weight takes out what only that neighbour shows.
    """
    xp = namespace(query)
    among, to_query = (
        xp.exp(kernel.sharpness * (neighbours @ x - 1)) for x in (neighbours.T, query)
    )
    among += kernel.ridge * np.eye(len(among), dtype=np.float32)
    sides = xp.stack([to_query, xp.ones_like(to_query)], axis=1)
    weights, level = solve_definite(among, sides).T
    return weights + level * (1 - weights.sum()) / level.sum()


def _copy_distance(keys: FeatureRows) -> float:
    sample = keys[:: len(keys) // _QUERIES_AT_A_TIME + 1]
    rank = min(_USUAL_RANK, len(keys) - 1)
    usual = np.median(np.partition(1 - sample @ keys.T, rank)[:, rank])
    return max(_COPY_SHARE * float(usual), _SMALLEST_DISTANCE)


def _blocks(numbers: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (numbers[start : start + size] for start in range(0, len(numbers), size))
