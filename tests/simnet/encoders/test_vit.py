"""The one ViT against `transformers`, from photographs that aren't square."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

from data_tools.errors import InputError
from simnet.config.features import FeatureConfig
from simnet.config.files import BUILT_IN_ENCODERS, read_config
from simnet.encoders.catalog import ENCODERS
from simnet.encoders.loading import load_encoder
from simnet.encoders.streaming import encode_each
from simnet.encoders.vit_configs import find_encoder
from simnet.encoders.weights import read_checkpoint
from tests.simnet.encoders.tiny_encoder import save_tiny_vit

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "patch_size": 8}
SIZES |= {"image_size": 32, "intermediate_size": 48}
TEXT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
SQUASHED = {"size": {"height": 32, "width": 32}}
CROPPED = {"size": {"shortest_edge": 37}, "crop_size": {"height": 32, "width": 32}}
BOTH = {"vision_config": SIZES, "text_config": TEXT}
RANDOM = [
    ("CLIPModel", BOTH | {"projection_dim": 20}, "CLIP", CROPPED),
    ("CLIPVisionModel", SIZES, "CLIP", CROPPED),
    ("CLIPVisionModelWithProjection", SIZES | {"projection_dim": 20}, "CLIP", CROPPED),
    ("SiglipVisionModel", SIZES, "Siglip", SQUASHED | {"rescale_factor": 0.01}),
    ("ViTModel", SIZES | {"qkv_bias": False}, "ViT", SQUASHED | {"do_normalize": False}),
    ("Dinov2Model", SIZES | {"image_size": 56, "use_swiglu_ffn": True}, "Bit", CROPPED),
]


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    """One that lies, and one that stands."""
    lying, other = map(Path, load_sample_images().filenames)
    standing = tmp_path_factory.mktemp("photographs") / "standing.jpg"
    Image.open(other).crop((150, 0, 443, 427)).save(standing)
    return [lying, standing]


def assert_same_features(name, model, processor, photographs):
    import torch

    pixels = processor([Image.open(path) for path in photographs], return_tensors="pt")
    with torch.no_grad():
        tower = getattr(model, "vision_model", model)
        output = tower.eval()(pixels["pixel_values"])
        vectors = output.pooler_output
        if model.config.model_type == "vit":
            vectors = output.last_hidden_state[:, 0]
        vectors = getattr(model, "visual_projection", torch.nn.Identity())(vectors)
    encoder = load_encoder(str(name))
    grid = encoder.spec.finest_grid
    expected = zip(vectors.numpy(), output.last_hidden_state[:, -(grid**2) :].numpy(), strict=True)
    for ours, theirs in zip(encode_each(encoder, photographs, grid=grid), expected, strict=True):
        for a, b in zip(ours, theirs, strict=True):
            cosines = np.vecdot(a, b) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
            assert cosines.min() > 0.9999
            assert np.linalg.norm(a - b) < 0.005 * np.linalg.norm(b)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "sizes", "pictures", "options"), RANDOM, ids=[r[0] for r in RANDOM]
)
def test_random_weights_give_the_same_features(
    kind, sizes, pictures, options, photographs, tmp_path
):
    import torch
    import transformers

    # A JPEG of over six times the encoder's size would be decoded at a lower resolution.
    for number, path in enumerate(photographs):
        Image.open(path).save(tmp_path / f"{number}.png")
    torch.manual_seed(0)
    kind = getattr(transformers, kind)
    model = kind(kind.config_class(**sizes))
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    processor = getattr(transformers, f"{pictures}ImageProcessorPil")(**options)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    assert_same_features(tmp_path, model, processor, sorted(tmp_path.glob("*.png")))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("repo", "pictures"),
    [
        ("google/siglip-base-patch16-224", "Siglip"),
        ("google/siglip2-base-patch16-224", "Siglip"),
        ("facebook/dinov2-small", "Bit"),
        ("google/vit-base-patch16-224", "ViT"),
    ],
)
def test_published_weights_give_the_same_features(repo, pictures, photographs):
    import transformers

    processor = getattr(transformers, f"{pictures}ImageProcessorPil").from_pretrained(repo)
    assert_same_features(repo, transformers.AutoModel.from_pretrained(repo), processor, photographs)


@pytest.mark.parametrize(("backend", "count"), [("cpu", 16), ("gpu", 17)])  # so that each is traced
def test_merging_equal_tokens_changes_nothing(backend, count, tmp_path, monkeypatch):
    monkeypatch.setattr("jax.default_backend", lambda: backend)
    blocks = load_encoder(str(save_tiny_vit(tmp_path, layers=4))).network.vision_model["encoder"]
    tokens = np.random.default_rng(0).normal(size=(2, count, 16)).astype(np.float32)
    tokens[0, 1:5], tokens[0, 5:] = tokens[0, 1], tokens[0, 5]
    merged, exact = jax.jit(type(blocks).merging)(blocks, tokens), blocks(tokens)
    np.testing.assert_allclose(merged[0], exact[0], atol=1e-4)
    assert np.abs(merged[1] - exact[1]).max() > 0.01


def test_approximate_features_keep_their_shapes(tmp_path):
    checkpoint, pixels = (
        read_checkpoint(str(save_tiny_vit(tmp_path))),
        np.zeros((1, 16, 16, 3), "u1"),
    )
    vectors, regions = checkpoint.load("float32", fast=True).run(pixels, 1, grid=4)
    assert (vectors.shape, regions.shape) == ((1, 16), (1, 16, 16))


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        (
            "config",
            {"model_type": "swin"},
            "'swin'. The known types are siglip, .*clip, .*dinov2, vit",
        ),
        ("config", {"hidden_act": "mish"}, "The known ones are gelu"),
        ("config", {"num_attention_heads": 3}, "doesn't divide"),
        ("config", {"hidden_size": [1]}, "config.json has a setting"),
        ("config", {"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ("config", {"num_hidden_layers": 2}, "missing: "),
        ("preprocessor_config", {"size": {"height": 16, "width": 32}}, "must be square"),
        ("preprocessor_config", {"size": 64}, "config.json says 16"),
        ("preprocessor_config", {"image_std": [0, 1, 1]}, "above 0"),
    ],
)
def test_a_folder_that_cannot_be_used_says_why(file, changes, message, tmp_path):
    edit(save_tiny_vit(tmp_path) / f"{file}.json", **changes)
    with pytest.raises(InputError, match=message):
        load_encoder(str(tmp_path))


def test_a_copy_stands_in_for_a_folder_that_moved_unless_its_settings_differ(tmp_path):
    name = str(save_tiny_vit(tmp_path / "vit"))
    before = read_checkpoint(name).fingerprint
    copy = Path(shutil.move(name, tmp_path / "moved"))
    with pytest.raises(InputError, match="--encoder-weights"):
        read_checkpoint(name)
    assert read_checkpoint(name, copy).fingerprint == before
    assert read_checkpoint("someone/vit", copy / "model.safetensors").fingerprint == before
    edit(copy / "preprocessor_config.json", image_mean=0.4)
    assert read_checkpoint(name, copy).fingerprint != before


def test_a_typed_folder_becomes_absolute_but_hides_no_built_in_name(tmp_path, monkeypatch):
    for name in ("vit", "siglip"):
        save_tiny_vit(tmp_path / name)
    (tmp_path / "run.toml").write_text('encoder = "vit"')
    kind = type("Kind", (FeatureConfig,), {"from_tables": staticmethod(lambda tables: {})})
    assert read_config(tmp_path / "run.toml", kind)["encoder"] == str(tmp_path / "vit")
    monkeypatch.chdir(tmp_path)
    assert FeatureConfig("vit").encoder == str(tmp_path / "vit")
    assert FeatureConfig("siglip").encoder == "siglip"
    assert tuple(ENCODERS) == BUILT_IN_ENCODERS
    assert find_encoder("google/siglip2-base-patch16-224").name == "siglip2"
