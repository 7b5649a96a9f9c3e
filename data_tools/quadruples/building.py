"""Choosing pairs of images, and scoring how alike their features and their captions are."""

import math
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float, Float32, Int, Int32

from data_tools.errors import InputError, check_range
from data_tools.io.progress import progress_bar, say
from data_tools.io.storage import cache_dir, fingerprint
from data_tools.io.tensor_files import read_tensors, write_tensors
from data_tools.quadruples.clustering import cluster, cosines, count_pairs, draw_pairs
from data_tools.quadruples.files import PSI_METRICS, Quadruples, read_quadruples, write_quadruples

MAX_PAIRS = 50_000_000
MAX_CLUSTERS = 10_000

_CACHE_VERSION = 2  # raise it when the same inputs give other quadruples
_PAIRS_PER_IMAGE = 5
_PAIRS_PER_SAVE = 100_000
_MOST_VALIDATION_PAIRS = 10_000

TokenisedCaptions = Sequence[Sequence[Sequence[str]]]
"""Each image's tokenised captions."""


@dataclass(frozen=True)
class QuadrupleConfig:
    """Which pairs of images are compared."""

    clusters: int | None = None
    """None: √(images / 2), or fewer if the pairs need larger clusters."""
    pairs: int | None = None
    """Training pairs, half of them inside clusters. None: 5 for each image."""
    pair_seed: int = 0
    """Chooses the clusters and the pairs."""

    def __post_init__(self) -> None:
        check_range("--clusters", self.clusters, 2, MAX_CLUSTERS)
        check_range("--pairs", self.pairs, 2, MAX_PAIRS)
        check_range("--pair-seed", self.pair_seed, 0, 2**32 - 1)


def cluster_images(
    features: Float[np.ndarray, "images width"], training: int, config: QuadrupleConfig
) -> Int32[np.ndarray, " images"]:
    """Each image's k-means cluster. The first `training` images place the centres."""
    wanted = config.pairs or _PAIRS_PER_IMAGE * training
    # k equal clusters hold n (n/k - 1) / 2 pairs, and unequal ones more.
    fitting = min(round(math.sqrt(training / 2)), training**2 // (wanted + training))
    clusters = config.clusters or max(2, fitting)
    if clusters >= training:
        raise InputError(
            f"{clusters:,} clusters need more than {training:,} training images. "
            "Lower --clusters, or add images."
        )
    return cluster(features, training, clusters, config.pair_seed)


def load_quadruples(
    names: Sequence[str],
    features: Float[np.ndarray, "images width"],
    captions: TokenisedCaptions,
    training: int,
    clusters: Int32[np.ndarray, " images"],
    config: QuadrupleConfig,
) -> Quadruples:
    """From the cache, or built and cached. The first `training` images are the training split."""
    key = fingerprint(_CACHE_VERSION, names, features, *captions, training, vars(config))
    path = cache_dir() / "quadruples" / f"{key}.npz"
    with suppress(InputError):
        return read_quadruples(path)

    pairs = _choose_pairs(clusters, training, config)
    is_validation = pairs[:, 0] >= training
    say(
        f"Building quadruples: {(~is_validation).sum():,} training and {is_validation.sum():,} "
        f"validation pairs from {len(np.unique(clusters)):,} clusters"
    )
    psi = _score(captions, training, pairs, path.with_suffix(""))
    cos = cosines(features, pairs)
    metrics = np.array(PSI_METRICS)
    built = Quadruples(np.array(names), clusters, pairs, cos, psi, metrics, is_validation)
    write_quadruples(path, built)
    shutil.rmtree(path.with_suffix(""), ignore_errors=True)
    return built


def _choose_pairs(
    labels: Int32[np.ndarray, " images"], training: int, config: QuadrupleConfig
) -> Int32[np.ndarray, "pairs 2"]:
    wanted, clusters = config.pairs or _PAIRS_PER_IMAGE * training, len(np.unique(labels))
    available = min(count_pairs(labels[:training]))
    if not available:
        raise InputError("All training images have the same features, so they form no clusters.")
    if config.pairs and config.pairs // 2 > available:
        raise InputError(
            f"--pairs {config.pairs:,} is more than the {2 * available:,} that {training:,} images "
            f"in {clusters:,} clusters allow, with as many inside clusters as across. "
            "Lower --pairs, or change --clusters."
        )

    generator = np.random.default_rng(config.pair_seed)
    half = min(wanted // 2, available)
    drawn = [draw_pairs(labels[:training], half, generator, inside=side) for side in (True, False)]
    held_out = labels[training:]
    counts = count_pairs(held_out)
    # A handful of validation images may have pairs of one kind only.
    half = min(_MOST_VALIDATION_PAIRS // 2, 2 * len(held_out), min(counts) or max(counts))
    for count, inside in zip(counts, (True, False), strict=True):
        drawn.append(training + draw_pairs(held_out, min(half, count), generator, inside=inside))
    return np.concatenate(drawn)


def _score(
    captions: TokenisedCaptions, training: int, pairs: Int[np.ndarray, "pairs 2"], folder: Path
) -> Float32[np.ndarray, "pairs 7"]:
    """ψ in parts, which `folder` keeps in case of an interruption."""
    from data_tools.metrics import Frequencies, PairScorer

    scorer = PairScorer(captions, Frequencies.count(captions[:training]))
    parts = []
    with progress_bar("Scoring pairs", len(pairs)) as advance:
        for start in range(0, len(pairs), _PAIRS_PER_SAVE):
            some = pairs[start : start + _PAIRS_PER_SAVE]
            path = folder / f"{fingerprint(some)}.safetensors"
            try:
                parts.append(read_tensors(path, _CACHE_VERSION)[0]["psi"])
                advance(len(some))
            except InputError:
                scored = []
                for few in np.array_split(some, 1 + len(some) // 10_000):
                    scored.append(scorer.score(few))
                    advance(len(few))
                parts.append(np.concatenate(scored))
                write_tensors(path, {"psi": parts[-1]}, _CACHE_VERSION)
    return np.concatenate(parts)
