from functools import partialmethod

import numpy as np
import pytest
from PIL import Image

from simnet.encoders.catalog import ENCODERS
from simnet.encoders.loading import Encoder
from simnet.encoders.onnx.encoder import OnnxEncoder
from tests.simnet.encoders.tiny_encoder import save_tiny, tiny_spec


@pytest.fixture
def tiny_weights(tmp_path, monkeypatch):
    """Makes `resnet50` the tiny network, with an empty cache."""
    monkeypatch.setitem(ENCODERS, "resnet50", tiny_spec())
    monkeypatch.setenv("SIMNET_CACHE", str(tmp_path / "cache"))
    # Or JAX would go on writing to this test's folder.
    monkeypatch.setattr("simnet.runtime.start", lambda config: "float32")
    return save_tiny(tmp_path / "tiny.safetensors")


@pytest.fixture
def without_onnx(monkeypatch):
    monkeypatch.setattr("simnet.encoders.onnx.encoder.find_spec", lambda name: None)


@pytest.fixture
def photos(tmp_path):
    """A folder with 00.png to 17.png, which is four batches and a half."""
    folder = tmp_path / "photos"
    folder.mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (18, 3, 4, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number:02}.png")
    return folder


@pytest.fixture
def encoded(monkeypatch):
    """A function that says how many images were encoded since it was last called."""
    counts = []

    def counting(self, run, pixels, *arguments, **options):
        counts.append(len(pixels))
        return run(self, pixels, *arguments, **options)

    for kind in (Encoder, OnnxEncoder):
        monkeypatch.setattr(kind, "run", partialmethod(counting, kind.run))
    return lambda: sum(counts.pop() for _ in range(len(counts)))
