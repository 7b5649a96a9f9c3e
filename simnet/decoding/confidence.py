"""How far a caption can be trusted, calibrated on validation images.

It is the chance that the caption's CIDEr is at least the validation median, times the picture's
familiarity: a decoder is often sure of itself on pictures that it knows nothing about.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from data_tools.io.tensor_files import Tensors
from data_tools.quadruples.clustering import centres, unit_length
from data_tools.text.vocabulary import END
from simnet.decoding.protocol import Decoded

Vectors = Float[np.ndarray, "images width"]
Agreement = Callable[[Vectors, Int[np.ndarray, "images captions length"]], np.ndarray | None]
"""The CIDEr that a neighbour index expects of each caption, or None without an index."""

FEWEST_IMAGES = 20

_LANDMARKS, _MOST_FITTED = 512, 20_000
_UNFAMILIAR_SHARE = 0.02  # of the validation images
_RIDGE, _NEWTON_STEPS = 2.0, 10


class Judgement(NamedTuple):
    confidence: Float[np.ndarray, "images captions"]
    is_familiar: Bool[np.ndarray, " images"]


def uncalibrated(vectors: Vectors, decoded: Decoded) -> Judgement:
    """For a model without a calibration: the geometric mean of the words' probabilities."""
    return Judgement(np.exp(_signals(vectors, decoded, None)[..., 1]), np.ones(len(vectors), bool))


def judge(
    tensors: Mapping[str, np.ndarray], agreement: Agreement, vectors: Vectors, decoded: Decoded
) -> Judgement:
    chance = _sigmoid(_signals(vectors, decoded, agreement) @ tensors["weights"])
    if "landmarks" not in tensors:
        return Judgement(chance, np.ones(len(vectors), bool))
    threshold, scale = tensors["nearness"]
    margin = (_nearness(tensors, vectors) - threshold) / scale
    return Judgement(chance * _sigmoid(margin)[:, None], margin >= 0)


def fit_chance(
    vectors: Vectors, decoded: Decoded, agreement: Agreement, cider: Float[np.ndarray, " images"]
) -> Tensors:
    """Logistic regression with a ridge, from the best caption of each validation image."""
    signals = _signals(vectors, decoded, agreement)[:, 0]
    mean, deviation = signals.mean(axis=0), signals.std(axis=0).clip(0.05)
    mean[0], deviation[0] = 0, 1
    x, is_good = (signals - mean) / deviation, cider >= np.median(cider)
    weights = np.zeros(x.shape[1])
    for _ in range(_NEWTON_STEPS):
        chance = _sigmoid(x @ weights)
        curvature = (x.T * chance * (1 - chance)) @ x + _RIDGE * np.eye(len(weights))
        weights += np.linalg.solve(curvature, x.T @ (is_good - chance) - _RIDGE * weights)
    weights /= deviation
    weights[0] -= weights @ mean
    return {"weights": weights.astype(np.float32)}


def fit_familiarity(training: Vectors, validation: Vectors) -> Tensors:
    """A picture is familiar as far as it is near one of the training features' k-means centres."""
    sample = training[:: len(training) // _MOST_FITTED + 1].astype(np.float32)
    tensors = {"mean": sample.mean(axis=0)}
    tensors["landmarks"] = centres(unit_length(sample - tensors["mean"]), _LANDMARKS).astype("f2")
    threshold, median = np.quantile(_nearness(tensors, validation), [_UNFAMILIAR_SHARE, 0.5])
    return tensors | {"nearness": np.array([threshold, max(median - threshold, 0.01) / 6], "f4")}


def _nearness(tensors: Mapping[str, np.ndarray], vectors: Vectors) -> Float[np.ndarray, " images"]:
    return (unit_length(vectors - tensors["mean"]) @ tensors["landmarks"].astype("f4").T).max(
        axis=1
    )


def _signals(
    vectors: Vectors, decoded: Decoded, agreement: Agreement | None
) -> Float[np.ndarray, "images captions signals"]:
    words = np.asarray(decoded.words)
    total = np.asarray(decoded.log_probability, np.float64).clip(-1e3)
    signals = [np.ones_like(total), total / ((words != END).sum(axis=2) + 1), total]
    if agreement and (expected := agreement(vectors, words)) is not None:
        signals.append(np.log(expected.clip(0) + 0.1))
    return np.stack(signals, axis=2)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(x / 2)
