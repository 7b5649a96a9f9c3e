"""The text-to-image projection, for a decoder that learned from captions' vectors.

SigLIP's image and text vectors lie around different means, and a photograph holds much that no
caption says. So each side is centred on its own mean, and a photograph's vector is pulled towards
the captions that are nearest to it, after DeCap (Li et al., 2023).
"""

from functools import cached_property
from pathlib import Path

import numpy as np
from jaxtyping import Float, Float32
from safetensors.numpy import load_file

from data_tools.quadruples.clustering import centres
from simnet.parts.arrays import in_blocks, namespace, unit_length
from simnet.parts.prototypes import Prototypes, as_bytes
from simnet.parts.roles import FEWEST_IMAGES_TO_SHARE, Projection, Vectors

MEANS_FILE = Path(__file__).with_name("means.safetensors")
"""Of everyday photographs and their captions, by the fingerprint of an encoder's weights."""

# These were chosen on COCO's validation photographs.
_PROTOTYPES, _TEMPERATURE, _OWN_WEIGHT = 4096, 0.03, 1.0
_BLOCK = 2048


def measure_means(images: Vectors, texts: Vectors) -> Float32[np.ndarray, "2 width"]:
    return np.stack([images.mean(axis=0, dtype=np.float32), unit_length(texts).mean(axis=0)])


def known_means(weights: str | None) -> Float32[np.ndarray, "2 width"] | None:
    return load_file(MEANS_FILE).get(str(weights))


def stand_ins(means: Float[np.ndarray, "2 width"], texts: Vectors) -> Vectors:
    """Image features that lie to the images' mean as the texts' vectors lie to theirs."""
    return means[0] + np.linalg.norm(means[0]) * unit_length(unit_length(texts) - means[1])


class TextProjection(Projection):
    KIND, IS_TRACEABLE = "text projection", True

    @classmethod
    def fit(
        cls, means: Float[np.ndarray, "2 width"], texts: Vectors, earlier: "TextProjection | None"
    ) -> "TextProjection":
        """The prototypes are k-means centres of the text's `stand_ins`, and of earlier ones."""
        rows = unit_length(texts - means[0])
        rows = np.vstack([earlier._prototypes, rows]) if earlier else rows
        if len(rows) >= 2 * FEWEST_IMAGES_TO_SHARE * _PROTOTYPES:  # an export then keeps them all
            return cls._of(means, Prototypes.fit(rows, _PROTOTYPES))
        found = centres(rows, _PROTOTYPES)
        return cls._of(means, Prototypes(found, np.ones(len(found), np.int32)))

    @classmethod
    def _of(cls, means: Float[np.ndarray, "2 width"], found: Prototypes) -> "TextProjection":
        directions = as_bytes(found.directions)
        return cls({}, {"means": means, "prototypes": directions, "members": found.members})

    def project(self, features: Vectors) -> Float32[np.ndarray, "images width"]:
        def pulled(some: Vectors) -> Vectors:
            own = unit_length(some - self.arrays["means"][0])
            if not len(self._prototypes):
                return own
            cosines = own @ self._prototypes.T
            lead = (cosines - cosines.max(axis=1, keepdims=True)) / _TEMPERATURE
            nearest = unit_length(namespace(own).exp(lead) @ self._prototypes)
            return unit_length(_OWN_WEIGHT * own + nearest)

        return in_blocks(pulled, features, _BLOCK)

    def shareable(self, is_read_by_decoder: bool) -> "TextProjection":
        """A centre may be one sentence's own vector, so each counts as one until it is merged."""
        if self.config.get("is_public"):  # as the shipped model's are, so merging would only harm
            return self
        _, distinct = np.unique(self.arrays["prototypes"], axis=0, return_index=True)
        distinct.sort()
        merged = Prototypes.merged(self._prototypes[distinct], self.arrays["members"][distinct])
        return self._of(self.arrays["means"], merged)

    @cached_property
    def _prototypes(self) -> Float32[np.ndarray, "prototypes width"]:
        return unit_length(self.arrays["prototypes"])
