"""An encoder that runs in ONNX Runtime. Its graph is made once, and kept in the cache."""

import os
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import UInt8

from data_tools.extras import how_to_install
from data_tools.features.regions import ImageFeatures
from data_tools.io.progress import say, warn
from simnet.encoders.catalog import VGG16, EncoderSpec
from simnet.encoders.layers import Network, on_grid
from simnet.encoders.loading import Encoder
from simnet.encoders.onnx.converting import FLOAT_BITS, write_encoder
from simnet.encoders.onnx.graphs import open_graph
from simnet.encoders.onnx.quantising import most_bits
from simnet.runtime import Precision

_FILE = "encoder.onnx"
_IMAGES_PER_THREAD = 4
_FEWEST_TO_CONVERT = 1000  # for fewer, exact features don't win back the time


def onnx_bits(spec: EncoderSpec, precision: Precision, fast: bool, images: int = 0) -> int | None:
    """Those of the weights if ONNX Runtime is the quickest for this work, or else None."""
    if callable(spec.network) or jax.default_backend() != "cpu":
        return None
    if not find_spec("jax2onnx"):  # it brings ONNX Runtime with it
        if fast:
            warn(f"--fast gains little without ONNX Runtime. {how_to_install('onnx')}")
        return None
    if fast:
        return most_bits()
    is_quicker = not spec.vit and spec.repo != VGG16.repo  # which gains most from Winograd in JAX
    is_due = precision == "float32" and images >= _FEWEST_TO_CONVERT
    return FLOAT_BITS if is_quicker and is_due else None


class OnnxEncoder(Encoder):
    """Each thread takes a whole picture, so that none waits for another between the layers."""

    def __init__(
        self, spec: EncoderSpec, weights: str, bits: int, build: Callable[[], Network], folder: Path
    ) -> None:
        self.spec, self.weights, self._file = spec, weights, folder / _FILE
        self._threads = os.cpu_count() or 1
        self.batch_size = _IMAGES_PER_THREAD * self._threads
        self._session = _open(self._file) or self._convert(build(), bits)

    def batch_size_for(self, count: int) -> int:
        return self.batch_size

    def run(
        self,
        pixels: UInt8[np.ndarray, "n size size 3"],
        batch_size: int,
        *,
        regions: bool = False,
        grid: int = 0,
    ) -> ImageFeatures:
        assert not regions, "the graph has no form for questions"
        if not len(pixels):
            return ImageFeatures(np.empty((0, self.spec.feature_width), np.float32))
        names = ["vectors", "regions"][: 1 + bool(grid)]
        with ThreadPoolExecutor(self._threads) as pool:
            rows = pool.map(lambda each: self._session.run(names, {"pixels": each[None]}), pixels)
            found = ImageFeatures(*map(np.concatenate, zip(*rows, strict=True)))
        return found._replace(regions=np.asarray(on_grid(found.regions, grid)) if grid else None)

    def _convert(self, network: Network, bits: int) -> Any:
        say(f"Converting {self.spec.name} for ONNX Runtime. This is done once.")
        folder = self._file.parent
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", ".", folder.parent) as scratch:
            (whole := Path(scratch, folder.name)).mkdir()
            write_encoder(network, self.spec.finest_grid, bits, whole / _FILE)
            if session := _open(self._file):  # another process was quicker
                return session
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                whole.rename(folder)
        return open_graph(self._file, threads=1)


def _open(file: Path) -> Any:
    """None if it is missing or damaged."""
    with suppress(Exception):  # ONNX Runtime's errors share no other base
        return open_graph(file, threads=1)
    return None
