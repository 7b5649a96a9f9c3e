"""A score that needs no references: the cosine of SigLIP's vectors for an image and its caption.

It is CLIPScore (Hessel et al., 2021) with another model, and without the factor of 2.5.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
from jaxtyping import Float, Float64

from data_tools.datasets import Example
from data_tools.datasets.results import ImageId
from data_tools.metrics import Scores
from data_tools.quadruples.clustering import unit_length
from simnet.config.features import FeatureConfig
from simnet.encoders.features import load_features
from simnet.encoders.text import TextEncoder
from simnet.runtime import Precision

ENCODER = "siglip"
"""Always the same one, so that any two systems' scores can be compared."""


class _Mean:
    names: ClassVar[tuple[str, ...]] = ("image_text",)

    @staticmethod
    def values(sums: Float64[np.ndarray, "n 2"]) -> Float64[np.ndarray, "n 1"]:
        return sums[:, :1] / sums[:, 1:]


def cosines(
    images: Float[np.ndarray, "n width"], captions: Sequence[str], precision: Precision
) -> Float[np.ndarray, " n"]:
    texts = TextEncoder(ENCODER, None, precision).embed(captions)
    return np.vecdot(unit_length(images), unit_length(texts))


def score_image_text(
    captions: Mapping[ImageId, str], examples: Sequence[Example], precision: Precision
) -> Scores:
    """The captions are keyed by their examples' ids."""
    ordered = sorted((e for e in examples if e.id in captions), key=lambda e: str(e.id))
    scored = [replace(example, split="test") for example in ordered]  # none may be skipped
    images = load_features(scored, FeatureConfig(), default_encoder=ENCODER, precision=precision)
    found = cosines(images.values, [captions[example.id] for example in ordered], precision)
    statistics = np.stack([found, np.ones(len(found))], axis=1)
    return Scores([example.id for example in ordered], _Mean.names, {_Mean: statistics})  # type: ignore[dict-item]
