"""The training and validation splits, as the objectives take them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float32, Int

from data_tools.datasets import Example
from data_tools.datasets.identity import TrainingKeys, example_ids
from data_tools.features.regions import ImageFeatures, RegionStore
from data_tools.io.storage import fingerprint
from data_tools.text.vocabulary import TextConfig
from simnet.models.tokenizers import ImageCaptions
from simnet.parts.model import EncoderRecord, Model
from simnet.parts.roles import InputSource, Part, TrainingSet, Vectors
from simnet.saved.seen import data_fingerprint


@dataclass(frozen=True)
class TrainingData:
    examples: list[Example]
    """The training images, and then the validation images."""
    training: int
    """How many are for training."""
    captions: ImageCaptions
    text: TextConfig
    encoder: EncoderRecord
    features: Vectors
    """As the encoder gives them."""
    vectors: Vectors
    """The same, after any projection."""
    regions: RegionStore | np.ndarray | None
    parts: Mapping[str, Part]
    """Those that a model needs in order to see these vectors."""
    trained_on: TrainingKeys
    """Of this run's data, and of that which the starting model was trained on."""
    region_encoder: EncoderRecord | None = None
    """What gave the regions, if `encoder` didn't."""
    training_text: int = 0
    """How many of the last training examples are captions without photographs."""
    held_out_text: int = 0
    """How many of the last validation examples are."""

    @property
    def validation(self) -> list[Example]:
        return self.examples[self.training :]

    @property
    def validation_captions(self) -> ImageCaptions:
        return self.captions.take(slice(self.training, None))

    @property
    def images(self) -> ImageFeatures:
        return ImageFeatures(self.features, self.regions)

    @property
    def validation_features(self) -> ImageFeatures:
        return self.images.take(slice(self.training, None))

    @cached_property
    def training_set(self) -> TrainingSet:
        rows = slice(self.training)
        captions, ids = self.captions.take(rows), example_ids(self.examples[rows])
        seen = self.features[rows], self.vectors[rows]
        return TrainingSet(*seen, captions, self.text, self.training_text, ids)

    def decoder_inputs(self, model: Model) -> Any:
        """What the model's decoder reads of each image. It is indexed by the images' numbers."""
        source = model.input_source
        vectors = _Descriptions(source, self.vectors, self.training) if source else self.vectors
        return vectors if self.regions is None else ImageFeatures(vectors, self.regions)

    def fingerprints(self) -> dict[str, str]:
        data = data_fingerprint(self.examples, self.captions.words)
        found = {"data": data, "features": fingerprint(self.features)}
        if isinstance(self.regions, RegionStore):
            found["regions"] = fingerprint(self.regions.checksums)
        return found


class _Descriptions:
    """One batch is either of training images or of validation images."""

    def __init__(self, source: InputSource, vectors: Vectors, training: int) -> None:
        self._source, self._vectors, self._training = source, vectors, training
        self._of_training = source.describe_training(vectors[:training])

    def __getitem__(self, numbers: Int[np.ndarray, "*n"]) -> Float32[np.ndarray, "*n width"]:
        if numbers.max() < self._training:
            return self._of_training[numbers]
        return self._source.describe(self._vectors[numbers.ravel()]).reshape(*numbers.shape, -1)
