"""Making photographs look like captions, for a decoder that learned from captions' vectors.

SigLIP's image and text vectors lie around different means, and a photograph holds much that no
caption says. So each side is centred on its own mean, and a photograph's vector is pulled towards
the captions that are nearest to it, after DeCap (Li et al., 2023).
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Float, Float32
from safetensors.numpy import load_file

from data_tools.io.tensor_files import Tensors
from data_tools.quadruples.clustering import centres, unit_length

Vectors = Float[np.ndarray, "rows width"]

MEANS_FILE = Path(__file__).with_name("means.safetensors")
"""Of everyday photographs and their captions, by the fingerprint of an encoder's weights."""

# These were chosen on COCO's validation photographs.
_LANDMARKS, _TEMPERATURE, _OWN_WEIGHT = 4096, 0.03, 1.0
_BLOCK = 2048


def measure_means(images: Vectors, texts: Vectors) -> Float32[np.ndarray, "2 width"]:
    return np.stack([images.mean(axis=0, dtype=np.float32), unit_length(texts).mean(axis=0)])


def known_means(weights: str | None) -> Float32[np.ndarray, "2 width"] | None:
    return load_file(MEANS_FILE).get(str(weights))


def stand_ins(means: Float[np.ndarray, "2 width"], texts: Vectors) -> Vectors:
    """Image features that lie to the images' mean as the texts' vectors lie to theirs."""
    return means[0] + np.linalg.norm(means[0]) * unit_length(unit_length(texts) - means[1])


def build_bridge(
    means: Float[np.ndarray, "2 width"], text_stand_ins: Vectors, earlier: Mapping[str, np.ndarray]
) -> Tensors:
    """The landmarks are k-means centres of the text. Only their directions count, so bytes do."""
    rows = unit_length(text_stand_ins - means[0])
    found = centres(np.vstack([unit_length(earlier.get("landmarks", rows[:0])), rows]), _LANDMARKS)
    landmarks = np.rint(127 * found / np.abs(found).max(axis=1, keepdims=True).clip(1e-9))
    return {"means": means, "landmarks": landmarks.astype(np.int8)}


class Bridge:
    def __init__(self, tensors: Mapping[str, np.ndarray]) -> None:
        self._mean, self._landmarks = tensors["means"][0], unit_length(tensors["landmarks"])

    def __call__(self, images: Vectors) -> Float32[np.ndarray, "rows width"]:
        result = unit_length(images - self._mean)
        for start in range(0, len(result), _BLOCK):
            own = result[start : start + _BLOCK]
            cosines = own @ self._landmarks.T
            weights = np.exp((cosines - cosines.max(axis=1, keepdims=True)) / _TEMPERATURE)
            own[:] = unit_length(_OWN_WEIGHT * own + unit_length(weights @ self._landmarks))
        return result
