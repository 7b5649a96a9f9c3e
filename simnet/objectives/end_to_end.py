"""What `finetune --train-encoder` adds: pixels in place of features, and an encoder to save."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
from jaxtyping import Int, UInt8

from data_tools.datasets import Example
from data_tools.errors import InputError
from data_tools.io.images import load_image
from simnet.config.commands import FinetuneConfig
from simnet.encoders.catalog import TRAINED, EncoderSpec
from simnet.encoders.layers import Network
from simnet.encoders.networks import build_network
from simnet.encoders.vit_configs import find_encoder
from simnet.parts.model import Model
from simnet.saved.features import checkpoint_for


class Pixels:
    """The examples' pictures, decoded when they are asked for."""

    def __init__(self, examples: Sequence[Example], spec: EncoderSpec) -> None:
        self._paths, self._size = np.array([example.path for example in examples]), spec.image_size
        self._load = partial(load_image, size=spec.image_size, framing=spec.framing)

    def __getitem__(self, numbers: Int[np.ndarray, "*n"]) -> UInt8[np.ndarray, "*n size size 3"]:
        with ThreadPoolExecutor() as pool:
            pictures = pool.map(self._load, self._paths[numbers.ravel()])
            return np.stack(list(pictures)).reshape(*numbers.shape, self._size, self._size, 3)


def encoder_to_train(model: Model, config: FinetuneConfig) -> tuple[Model, Network | None]:
    """If the run trains the encoder: its network, and the model with a record of that."""
    if not config.train_encoder:
        return model, None
    name, weights = str(model.encoder.name), config.extraction.encoder_weights
    if callable(find_encoder(name, weights).network):
        raise InputError(f"The encoder {name} is a function. Leave --train-encoder out.")
    network = build_network(checkpoint_for(model, weights))
    return replace(model, encoder=replace(model.encoder, weights=TRAINED)), network
