"""An encoder that finds the pictures that it has seen before in the cache, by their pixels."""

from contextlib import suppress
from pathlib import Path

import jax
import numpy as np
from jaxtyping import UInt8

from data_tools.errors import InputError
from data_tools.features.regions import ImageFeatures
from data_tools.io.storage import fingerprint
from data_tools.io.tensor_files import read_tensors, write_tensors
from simnet.encoders.loading import Encoder

_VERSION = 1


class RememberingEncoder(Encoder):
    """Each picture has a file, so the first caption waits for no search of the whole cache."""

    def __init__(self, encoder: Encoder, folder: Path) -> None:
        self._encoder, self._folder = encoder, folder
        self.spec, self.weights, self.batch_size = encoder.spec, encoder.weights, encoder.batch_size

    def batch_size_for(self, count: int) -> int:
        return self._encoder.batch_size_for(count)

    def run(
        self,
        pixels: UInt8[np.ndarray, "n size size 3"],
        batch_size: int,
        *,
        regions: bool = False,
        grid: int = 0,
    ) -> ImageFeatures:
        files = [
            self._folder / f"{fingerprint(each, regions, grid)}.safetensors" for each in pixels
        ]
        rows = list(map(_recall, files))
        new = [place for place, row in enumerate(rows) if row is None]
        encoded = self._encoder.run(pixels[new], batch_size, regions=regions, grid=grid)
        for number, place in enumerate(new):
            rows[place] = row = encoded.take(number)
            arrays = {name: each for name, each in row._asdict().items() if each is not None}
            with suppress(InputError):  # a full disk is no reason to withhold a caption
                write_tensors(files[place], arrays, _VERSION)
        return jax.tree.map(lambda *parts: np.stack(parts), *rows) if rows else encoded


def _recall(file: Path) -> ImageFeatures | None:
    with suppress(InputError):
        return ImageFeatures(**read_tensors(file, _VERSION)[0])
    return None
