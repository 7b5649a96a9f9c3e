"""How far a caption can be trusted, calibrated on validation images.

It is the chance that the caption is good, times the picture's familiarity: a decoder is often sure
of itself on pictures that it knows nothing about.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from data_tools.io.tensor_files import Tensors
from simnet.parts.arrays import namespace, unit_length
from simnet.parts.candidates import Texts
from simnet.parts.logistic import fit_logistic, sigmoid
from simnet.parts.prototypes import Prototypes
from simnet.parts.roles import (
    FEWEST_IMAGES_TO_SHARE,
    CaptionScores,
    Evidence,
    Images,
    Part,
    Vectors,
)

FEWEST_IMAGES = 20
_PROTOTYPES, _MOST_FITTED = 512, 20_000
_UNFAMILIAR_SHARE = 0.02  # of the validation images


class Written(NamedTuple):
    """What a search wrote for some images."""

    captions: Texts
    log_probability: CaptionScores
    lengths: Int[np.ndarray, "images captions"]


class Judgement(NamedTuple):
    confidence: CaptionScores
    is_familiar: Bool[np.ndarray, " images"]


def uncalibrated(written: Written) -> Judgement:
    """For a model without a `Confidence`: the geometric mean of the tokens' probabilities."""
    total = written.log_probability.astype(float).clip(-1e3)
    return Judgement(namespace(total).exp(total / (written.lengths + 1)), np.ones(len(total), bool))


class Confidence(Part):
    """Its config names the parts whose evidence it was calibrated with."""

    KIND = "confidence"
    IS_INHERITED, IS_TRACEABLE = False, True

    @classmethod
    def fit(
        cls,
        images: Images,
        written: Written,
        evidence: Mapping[str, Evidence],
        is_good: Bool[np.ndarray, " images"],
    ) -> "Confidence":
        """From the best caption of each validation image."""
        weights = fit_logistic(_signals(images, written, evidence)[:, 0], is_good)
        return cls({"evidence": list(evidence)}, {"weights": weights})

    def with_familiarity(self, training: Vectors, validation: Vectors) -> "Confidence":
        """A picture is familiar as far as it is near a prototype of the training features."""
        sample = training[:: len(training) // _MOST_FITTED + 1].astype(np.float32)
        mean = sample.mean(axis=0)
        prototypes = Prototypes.fit(unit_length(sample - mean), _PROTOTYPES)
        if not len(prototypes.members):
            return self
        arrays = {"mean": mean, "prototypes": prototypes.directions.astype(np.float16)}
        threshold, median = np.quantile(_nearness(arrays, validation), [_UNFAMILIAR_SHARE, 0.5])
        arrays["nearness"] = np.array([threshold, max(median - threshold, 0.01) / 6], np.float32)
        return Confidence(self.config, self.arrays | arrays | {"members": prototypes.members})

    def judge(self, images: Images, written: Written, parts: Mapping[str, Evidence]) -> Judgement:
        evidence = {name: parts[name] for name in self.config["evidence"]}
        chance = sigmoid(_signals(images, written, evidence) @ self.arrays["weights"])
        if "prototypes" not in self.arrays:
            return Judgement(chance, np.ones(len(chance), bool))
        threshold, scale = self.arrays["nearness"]
        margin = (_nearness(self.arrays, images.features) - threshold) / scale
        return Judgement(chance * sigmoid(margin)[:, None], margin >= 0)

    def shareable(self, is_read_by_decoder: bool) -> "Confidence":
        """Merged prototypes would need another threshold, so small ones go altogether."""
        if "members" in self.arrays and self.arrays["members"].min() < FEWEST_IMAGES_TO_SHARE:
            return Confidence(self.config, {"weights": self.arrays["weights"]})
        return self


def _nearness(arrays: Tensors, features: Vectors) -> Float[np.ndarray, " images"]:
    cosines = unit_length(features - arrays["mean"]) @ arrays["prototypes"].astype(np.float32).T
    return cosines.max(axis=1)


def _signals(
    images: Images, written: Written, evidence: Mapping[str, Evidence]
) -> Float[np.ndarray, "images captions signals"]:
    total = written.log_probability.astype(float).clip(-1e3)
    signals = [namespace(total).ones_like(total), total / (written.lengths + 1), total]
    signals += [part.evidence(images, written.captions) for part in evidence.values()]
    return namespace(total).stack(signals, axis=2)
