"""k-means by cosine distance, and pairs of images inside and across its clusters.

Features are read in blocks, and nothing is ever as large as images by images.
"""

import warnings

import numpy as np
from jaxtyping import Float, Float32, Int, Int32

_BLOCK = 4096
_MOST_FITTED = 30_000  # images; a sample of this size places the centres well enough


def unit_length(rows: Float[np.ndarray, "n width"]) -> Float32[np.ndarray, "n width"]:
    """A row of zeros stays so, and thus has a cosine of 0 with every other."""
    rows = rows.astype(np.float32)
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
    rows /= np.where(lengths > 0, lengths, 1)[:, None]
    return rows


def cluster(
    features: Float[np.ndarray, "images width"], fitted: int, clusters: int, seed: int
) -> Int32[np.ndarray, " images"]:
    """Place the centres by the first `fitted` images, and give every image its nearest."""
    from sklearn.cluster import MiniBatchKMeans
    from sklearn.exceptions import ConvergenceWarning

    sample = np.random.default_rng(seed).permutation(fitted)[: max(_MOST_FITTED, clusters)]
    means = MiniBatchKMeans(clusters, random_state=seed, compute_labels=False)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # repeated images
        means.fit(unit_length(features[np.sort(sample)]))
    blocks = (features[start : start + _BLOCK] for start in range(0, len(features), _BLOCK))
    return np.concatenate([means.predict(unit_length(block)) for block in blocks]).astype(np.int32)


def cosines(
    features: Float[np.ndarray, "images width"], pairs: Int[np.ndarray, "pairs 2"]
) -> Float32[np.ndarray, " pairs"]:
    result = np.empty(len(pairs), np.float32)
    for start in range(0, len(pairs), _BLOCK):
        first, second = (unit_length(features[side]) for side in pairs[start : start + _BLOCK].T)
        result[start : start + _BLOCK] = np.einsum("ij,ij->i", first, second)
    return result


def count_pairs(labels: Int[np.ndarray, " images"]) -> tuple[int, int]:
    """How many pairs there are inside clusters, and across them."""
    sizes = np.bincount(labels)
    inside = int((sizes * (sizes - 1) // 2).sum())
    return inside, len(labels) * (len(labels) - 1) // 2 - inside


def draw_pairs(
    labels: Int[np.ndarray, " images"], count: int, generator: np.random.Generator, *, inside: bool
) -> Int32[np.ndarray, "count 2"]:
    """Distinct pairs of different images, all equally likely.

    With the images in the order of their clusters, each one's later partners form a range. So all
    pairs can be numbered, and drawn by number.
    """
    order = np.argsort(labels, kind="stable")
    cluster_end = np.searchsorted(labels[order], labels[order], side="right")
    begin = np.arange(len(labels)) + 1 if inside else cluster_end
    end = cluster_end if inside else np.full(len(labels), len(labels))
    totals = np.cumsum(end - begin)
    numbers = np.sort(generator.choice((end - begin).sum(), count, replace=False))
    first = np.searchsorted(totals, numbers, side="right")
    second = end[first] - (totals[first] - numbers)
    return np.stack([order[first], order[second]], axis=1).astype(np.int32)


def centres(rows: Float32[np.ndarray, "n width"], count: int) -> Float32[np.ndarray, "_ width"]:
    """At most `count` unit vectors that stand for these: three rounds of spherical k-means."""
    if len(rows) <= count:
        return rows
    found = rows[np.random.default_rng(0).choice(len(rows), count, replace=False)]
    for _ in range(3):
        blocks = np.array_split(rows, len(rows) // 4096 + 1)
        nearest = np.concatenate([(block @ found.T).argmax(axis=1) for block in blocks])
        found *= 1e-3  # so that one without members stays
        np.add.at(found, nearest, rows)
        found = unit_length(found)
    return found
