"""What `finetune --train-encoder` adds: pixels in place of features, and an encoder to save."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Int, UInt8

from data_tools.datasets import Example
from data_tools.errors import InputError
from data_tools.io.images import load_image
from data_tools.io.tensor_files import Tensors
from simnet.encoders.catalog import EncoderSpec
from simnet.encoders.layers import Network
from simnet.encoders.networks import build_network, checkpoint_tensors
from simnet.encoders.vit_configs import find_encoder
from simnet.encoders.weights import read_checkpoint
from simnet.saved.decoders import SavedDecoder
from simnet.saved.features import checkpoint_for
from simnet.training.objectives import CaptionNetwork


class Pixels:
    """The examples' pictures, decoded when they are asked for."""

    def __init__(self, examples: Sequence[Example], spec: EncoderSpec) -> None:
        self._paths, self._size = np.array([example.path for example in examples]), spec.image_size
        self._load = partial(load_image, size=spec.image_size, framing=spec.framing)

    def __getitem__(self, numbers: Int[np.ndarray, "*n"]) -> UInt8[np.ndarray, "*n size size 3"]:
        with ThreadPoolExecutor() as pool:
            pictures = pool.map(self._load, self._paths[numbers.ravel()])
            return np.stack(list(pictures)).reshape(*numbers.shape, self._size, self._size, 3)


def first_encoder(name: str, weights: Path | None, init: SavedDecoder | None) -> Network:
    if callable(find_encoder(name, weights).network):
        raise InputError(f"The encoder {name} is a function. Leave --train-encoder out.")
    is_trained = init and init.part("encoder")
    return build_network(
        checkpoint_for(init, weights) if init and is_trained else read_checkpoint(name, weights)
    )


def encoder_weights(network: CaptionNetwork, init: SavedDecoder | None) -> Tensors:
    """Those that were trained, in this run or in the one that it started from."""
    if network.encoder is None:
        tensors = init.part("encoder") if init else {}
    else:
        tensors = checkpoint_tensors(network.encoder)
    return {f"encoder.{name}": tensor for name, tensor in tensors.items()}
