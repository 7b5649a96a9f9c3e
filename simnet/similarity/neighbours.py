"""An embedding of features in which nearness predicts ψ, and the weights of an image's nearest."""

import numpy as np
from jaxtyping import Float, Int
from scipy import linalg, sparse

_WIDTH = 256
_BLOCK = 4096
# These were chosen on Flickr8k's validation images.
_PROJECTION_RIDGE, _FLATTENING = 3.0, 0.25
_SHARPNESS, _KERNEL_RIDGE = 2.0, 1.2


def learn_projection(
    features: Float[np.ndarray, "images width"], phrases: sparse.csr_array
) -> Float[np.ndarray, "width embedding"]:
    """Fit x_i M x_j to ψ_ij = t_i · t_j by ridge regression, over all pairs of different images.

    The rows t of `phrases` make ψ a product, so the sum over pairs factors, and no pair is ever
    formed. The result is M's strongest directions. `features` are centred and of unit length.
    """
    own = np.asarray(phrases.multiply(phrases).sum(axis=1), np.float32).reshape(-1, 1)
    moments = -(own * features).T @ features  # an image's pair with itself teaches nothing
    by_phrase = phrases.T.tocsr()
    for start in range(0, by_phrase.shape[0], _BLOCK):
        block = by_phrase[start : start + _BLOCK] @ features
        moments += block.T @ block
    ridge = _PROJECTION_RIDGE * np.eye(features.shape[1], dtype=np.float32)
    inverse = np.linalg.inv(features.T @ features + ridge)
    strengths, directions = np.linalg.eigh(inverse @ moments @ inverse)
    return directions[:, -_WIDTH:] * strengths[-_WIDTH:].clip(1e-12)[None, :] ** _FLATTENING


def nearest(
    queries: Float[np.ndarray, "queries width"], keys: Float[np.ndarray, "images width"], count: int
) -> Int[np.ndarray, "queries count"]:
    count = min(count, len(keys))
    return np.sort(np.argpartition(-queries @ keys.T, count - 1, axis=1)[:, :count], axis=1)


def kriging_weights(
    query: Float[np.ndarray, " width"], neighbours: Float[np.ndarray, "count width"]
) -> Float[np.ndarray, " count"]:
    """The weights, summing to 1, of kernel ridge regression with an unknown mean.

    Near copies share one vote, and a negative weight takes out what only that neighbour shows.
    """
    among, to_query = (np.exp(_SHARPNESS * (neighbours @ x - 1)) for x in (neighbours.T, query))
    among[np.diag_indices_from(among)] += _KERNEL_RIDGE
    sides = np.stack([to_query, np.ones_like(to_query)], axis=1)
    weights, level = linalg.cho_solve(linalg.cho_factor(among), sides).T
    return weights + level * (1 - weights.sum()) / level.sum()
