"""The encoders in ONNX Runtime, beside their own JAX networks."""

import numpy as np
import pytest

from data_tools.errors import InputError
from data_tools.io.images import load_image
from data_tools.quadruples.clustering import unit_length
from simnet.encoders.onnx import converting
from simnet.encoders.onnx.encoder import OnnxEncoder
from simnet.encoders.onnx.quantising import most_bits, quantise_products
from simnet.encoders.weights import read_checkpoint
from tests.simnet.encoders.tiny_encoder import save_tiny_vit

pytestmark = pytest.mark.slow


def cosine(found, expected):
    rows = (unit_length(each.reshape(len(each), -1)) for each in (found, expected))
    return np.vecdot(*rows).min()


@pytest.fixture
def vit(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMNET_CACHE", str(tmp_path / "cache"))
    return read_checkpoint(str(save_tiny_vit(tmp_path / "vit", layers=2)))


@pytest.mark.parametrize("bits", [8, 7])
def test_a_quantised_vit_is_near_its_own_merging_whatever_the_batch(vit, bits, monkeypatch):
    monkeypatch.setattr("simnet.encoders.onnx.encoder.most_bits", lambda: min(bits, most_bits()))
    pixels = converting.sample_pictures(16)
    encoder = vit.load("float32", fast=True)
    found = encoder.run(pixels, 3, grid=2)
    monkeypatch.setattr("simnet.encoders.onnx.encoder.find_spec", lambda name: None)
    expected = vit.load("float32", fast=True).run(pixels, 3, grid=2)
    assert 0.99 < min(map(cosine, found, expected)) < 1 - 1e-7
    np.testing.assert_equal(encoder.encode(pixels[1:2]), found.vectors[1:2])


def test_a_graph_is_made_once_and_again_if_it_is_damaged(vit, tmp_path, capsys):
    pixels, found = converting.sample_pictures(16), []
    for damage, conversions in ((False, 1), (False, 0), (True, 1)):
        for file in (tmp_path / "cache/graphs").glob("*/*") if damage else ():
            file.write_bytes(file.read_bytes()[:100])
        found.append(vit.load("float32", fast=True).encode(pixels))
        assert capsys.readouterr().err.count("Converting") == conversions
    np.testing.assert_equal(found[1:], found[:-1])


def test_products_that_go_wrong_are_refused_and_not_kept(vit, tmp_path, monkeypatch):
    def too_coarse(exact, pictures, bits, file):
        quantise_products(exact, pictures, 10, file)  # which overflow a byte

    monkeypatch.setattr(converting, "quantise_products", too_coarse)
    with pytest.raises(InputError, match=r"cosine of only.*--fast"):
        vit.load("float32", fast=True)
    assert not list((tmp_path / "cache/graphs").iterdir())


def test_a_large_data_set_gets_the_same_features_from_onnx_runtime():
    checkpoint, pixels = read_checkpoint("resnet50"), load_image("docs/cat.jpg", 224)[None]
    few, many = (checkpoint.load("float32", images=count) for count in (10, 10_000))
    assert (isinstance(few, OnnxEncoder), isinstance(many, OnnxEncoder)) == (False, True)
    for found, expected in zip(
        many.run(pixels, 1, grid=3), few.run(pixels, 1, grid=3), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-3)
