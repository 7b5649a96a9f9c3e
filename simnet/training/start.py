"""A run's first decoder: its weights come from a saved model, word vectors, the data or chance."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float32

from data_tools.features.regions import ImageFeatures
from data_tools.io.tensor_files import Tensors
from simnet.models.base import Decoder
from simnet.models.decoder_kinds import decoder_kind
from simnet.models.weights import own_weights, with_weights
from simnet.parts.model import Model
from simnet.runtime import Precision
from simnet.training.data import TrainingData

_BLOCK = 1024


@dataclass(frozen=True)
class Start:
    model: Model
    """It has weights only if the run starts from a trained decoder."""
    word_vectors: dict[int, Float32[np.ndarray, " width"]]
    """By their tokens' ids."""
    freezes_embedding: bool
    fingerprints: dict[str, str | None]
    """Of all that the run is made from."""

    @property
    def rates(self) -> dict[str, float]:
        return {"tower.embedding": 0.0} if self.freezes_embedding else {}

    def with_model(self, model: Model) -> "Start":
        return replace(self, model=model)

    def decoder(self, data: TrainingData, inputs: Any, seed: int, precision: Precision) -> Decoder:
        """`inputs` are the data's `decoder_inputs`."""
        decoder = self.model.new_decoder(seed, precision)
        weights = {name: np.array(array) for name, array in own_weights(decoder).items()}
        if self.freezes_embedding and self.word_vectors:
            weights["embedding"][:] = 0
        for name, given in (self.model.weights or self._from_the_data(data, inputs)).items():
            weights[name][tuple(map(slice, given.shape))] = given  # new words come last
        for token, vector in self.word_vectors.items():
            weights["embedding"][token] = vector
        return with_weights(decoder, weights)

    def _from_the_data(self, data: TrainingData, inputs: Any) -> Tensors:
        model, training = self.model, slice(data.training)
        images = ImageFeatures(data.vectors, data.regions).take(training)
        if source := model.input_source:  # without the prior over words, which is wide
            described, width = ImageFeatures.of(inputs).vectors, source.input_widths[0]
            blocks = np.split(np.arange(data.training), range(_BLOCK, data.training, _BLOCK))
            vectors = np.vstack([described[block][:, :width].copy() for block in blocks])
            images = images._replace(vectors=vectors)
        table = model.tokenizer.table(data.captions.take(training))
        return decoder_kind(model.shape.decoder).first_weights(images, table, model.tokenizer.size)
