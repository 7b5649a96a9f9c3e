"""The built-in networks against PyTorch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import nnx
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from data_tools.io.images import load_image
from simnet.encoders.catalog import ENCODERS
from simnet.encoders.layers import Conv
from simnet.encoders.loading import Encoder
from simnet.encoders.networks import build_network, checkpoint_tensors
from simnet.encoders.streaming import encode_each
from simnet.encoders.weights import Checkpoint
from simnet.encoders.winograd import WinogradConv
from tests.simnet.encoders.tiny_encoder import load_encoder

ROOT = Path(__file__).parents[3]
PHOTO = ROOT / "tests/inputs/images/fox.jpg"


def relative_error(found, expected):
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def pixels_for(spec):
    noise = np.random.default_rng(0).integers(0, 128, (spec.image_size,) * 2 + (3,), np.uint8)
    return (load_image(PHOTO, spec.image_size) // 2 + noise)[None]


def pytorch_outputs(peer, spec, pixels):
    import torch

    images = (pixels / 255 - np.array(spec.mean)) / np.array(spec.deviation)
    return [
        each.detach().numpy() for each in peer(torch.tensor(images).float().permute(0, 3, 1, 2))
    ]


@pytest.mark.parametrize("name", ["vgg16", "inception-v3", "resnet50"])
@pytest.mark.slow
def test_random_weights_give_pytorchs_features(name):
    from benchmarks.pytorch_encoders import random_network

    spec, peer = ENCODERS[name], random_network(name)
    state = peer.state_dict()
    tensors = {key: state[key].numpy() for key in state if state[key].is_floating_point()}
    network = build_network(Checkpoint(spec, Path("random"), tensors, "random"))
    pixels = pixels_for(spec)
    pooled, regions = pytorch_outputs(peer, spec, pixels)
    assert relative_error(Encoder(network, "random").encode(pixels), pooled) < 2e-5

    # The plain layers, which accelerators and training use. Regions show where a feature lies.
    graph, weights = nnx.split(network)
    plain = jax.jit(lambda weights, pixels: nnx.merge(graph, weights).regions(pixels))
    assert relative_error(plain(weights, pixels), regions) < 2e-5
    size = spec.region_image_size
    large = jax.eval_shape(plain, weights, np.zeros((1, size, size, 3), np.uint8))
    assert large.shape[1:] == spec.shape_for(regions=True)


@pytest.mark.slow
def test_the_multilayer_vgg16_joins_pytorchs_layers():
    import torch

    from benchmarks.pytorch_encoders import random_network

    spec, peer, pooled = ENCODERS["vgg16-multilayer"], random_network("vgg16"), []
    for number in (16, 23, 30):
        peer.features[number].register_forward_hook(lambda *call: pooled.insert(0, call[2]))
    tensors = {name: tensor.numpy() for name, tensor in peer.state_dict().items()}
    pixels = pixels_for(spec)
    fc7, regions = pytorch_outputs(peer, spec, pixels)
    parts = [torch.tensor(fc7), *(maps.mean((2, 3)).sqrt().detach() for maps in pooled)]
    unit = map(torch.nn.functional.normalize, parts)
    expected = np.hstack([x * length for x, length in zip(unit, (1, 0.9, 1.6, 1.9), strict=True)])
    encoder = Encoder(build_network(Checkpoint(spec, Path("random"), tensors, "random")), "random")
    found = encoder.run(pixels, len(pixels), grid=7)
    assert relative_error(found.vectors, expected) < 1e-3
    assert relative_error(found.regions, regions) < 2e-5


@pytest.mark.parametrize(
    ("kernel", "padded"),
    [((3, 3), False), ((1, 7), True)],
)
def test_winograd_equals_the_plain_convolution(kernel, padded):
    random = np.random.default_rng(0)
    conv = Conv(5, 6, kernel, padded=padded, bias=True)
    for variable in (conv.weight, conv.bias):
        variable.set_value(jax.device_put(random.standard_normal(variable.shape, np.float32)))
    maps = random.standard_normal((2, 9, 11, 5), np.float32)
    tiled = WinogradConv(conv)
    assert relative_error(*jax.jit(lambda maps: (tiled(maps), conv(maps)))(maps)) < 1e-5


@pytest.fixture(scope="module", params=["resnet50", "siglip"])
def published(request):
    return load_encoder(request.param)


@pytest.mark.slow
def test_published_weights_give_the_reference_features(published, shared):
    with np.load(shared / f"data/features/flickr8k-{published.spec.name}.npz") as reference:
        names, expected = reference["names"][::5000], reference["features"][::5000]
    paths = [next((shared / "data/flickr8k").glob(f"*/{name}")) for name in names]
    found = np.stack([row.vectors for row in encode_each(published, paths)])
    assert relative_error(found, expected.astype(np.float32)) < 1e-3  # the file holds float16


@pytest.mark.parametrize("name", ["vgg16", "inception-v3"])
@pytest.mark.slow
def test_published_weights_give_timms_features(name):
    try:
        hf_hub_download(ENCODERS[name].repo, "model.safetensors", revision=ENCODERS[name].revision)
    except (HfHubHTTPError, LocalEntryNotFoundError):
        pytest.skip(f"the hub does not serve {name}")
    # From timm 1.0.32's own networks and normalisation, after Pillow's bicubic resize.
    with np.load(ROOT / "tests/inputs/fox-by-timm.npz") as reference:
        expected = reference[name]
    ((found, _),) = encode_each(load_encoder(name), [PHOTO])
    assert relative_error(found, expected) < 2e-5


@pytest.mark.slow
def test_bfloat16_stays_close_to_float32(published):
    pixels = pixels_for(published.spec)
    rounded = Encoder(published.network, published.weights, "bfloat16").encode(pixels)
    assert rounded.dtype == np.float32
    assert 1e-4 < relative_error(rounded, published.encode(pixels)) < 0.1


@pytest.mark.slow
def test_the_way_back_gives_the_checkpoints_tensors(published):
    tensors = checkpoint_tensors(published.network)
    assert all(tensor.flags.c_contiguous for tensor in tensors.values())
    assert Checkpoint.of(published.spec, Path(), tensors).fingerprint == published.weights


@pytest.mark.parametrize("pixels", [np.zeros((1, 224, 224, 3)), np.zeros((1, 8, 8, 3), np.uint8)])
def test_other_pixels_are_refused(tiny_weights, pixels):
    with pytest.raises(ValueError, match=r"uint8 pixels of shape \(n, 224, 224, 3\)"):
        load_encoder("resnet50", tiny_weights).encode(pixels)


ON_FOUR_DEVICES = """
import json, sys
import jax, numpy as np
from simnet.encoders.catalog import ENCODERS
from simnet.encoders.streaming import encode_each
from tests.simnet.encoders.tiny_encoder import Tiny, load_encoder, tiny_spec

def recording(self, images, trunk=Tiny.trunk):
    jax.debug.callback(lambda held: shares.append(len(held)), images)
    return trunk(self, images)

shares, Tiny.trunk, ENCODERS["resnet50"] = [], recording, tiny_spec()
rows = list(encode_each(load_encoder("resnet50", sys.argv[1]), sys.argv[2:]))
jax.effects_barrier()
print(json.dumps([np.stack([row.vectors for row in rows]).tolist(), shares]))
"""


@pytest.mark.slow
def test_four_devices_share_batches_and_agree_with_one(tiny_weights, photos):
    paths = sorted(photos.iterdir())
    output = subprocess.check_output(
        [sys.executable, "-c", ON_FOUR_DEVICES, tiny_weights, *paths],
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"},
        cwd=ROOT,
    )
    rows, shares = json.loads(output)
    assert shares == [4] * 8  # 16 images on four devices, and then 2 and padding
    expected = [row.vectors for row in encode_each(load_encoder("resnet50", tiny_weights), paths)]
    np.testing.assert_allclose(rows, expected, atol=1e-6)
