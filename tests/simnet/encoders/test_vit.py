"""The one ViT against `transformers`, from photographs that aren't square."""

import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import nnx
from PIL import Image
from safetensors.numpy import load_file, save_file
from sklearn.datasets import load_sample_images

from data_tools.errors import InputError
from data_tools.io.images import Framing, load_image
from simnet.config.features import FeatureConfig
from simnet.config.files import BUILT_IN_ENCODERS, read_config
from simnet.encoders import attention, loading
from simnet.encoders.catalog import ENCODERS
from simnet.encoders.copying import copy_encoder
from simnet.encoders.features import load_features
from simnet.encoders.loading import full_batch_size
from simnet.encoders.streaming import encode_each
from simnet.encoders.text import TextEncoder
from simnet.encoders.vit_configs import FIRST_FRAMING, find_encoder, plain_name
from simnet.encoders.weights import read_checkpoint
from simnet.stages.extract import uncaptioned
from tests.simnet.encoders.tiny_encoder import load_encoder, save_tiny_vit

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
    ("ViTModel", SIZES, "DeiT", {"size": 37, "crop_size": 32}),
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
    copy_encoder(str(tmp_path), None, tmp_path / "copy")
    original, copy = (read_checkpoint(str(each)) for each in (tmp_path, tmp_path / "copy"))
    assert copy.fingerprint == original.fingerprint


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


@pytest.mark.parametrize("most_logits", [0, 2**21])
def test_attention_is_jaxs_own_whether_or_not_heads_go_one_by_one(most_logits, monkeypatch):
    monkeypatch.setattr(attention, "_MOST_LOGITS", most_logits)
    queries, keys, values = np.random.default_rng(0).normal(size=(3, 2, 7, 4, 8)).astype("f4")
    bias = keys[:, :, 0, 0]
    expected = jax.nn.dot_product_attention(queries[:, :5], keys, values, bias[:, None, None])
    for form in (attention.attend, attention.attend_plainly):
        found = form(queries[:, :5], keys, values, bias, "float32")
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_an_accelerator_takes_cudnn_where_that_compiles(monkeypatch):
    heads, own, asked = np.ones((1, 4, 2, 8), "f4"), jax.nn.dot_product_attention, []
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    np.testing.assert_allclose(attention.attend(heads, heads, heads, None, "float32"), 1)

    def with_cudnn(*arrays, implementation):
        asked.append(implementation)
        return own(*arrays)

    monkeypatch.setattr("jax.nn.dot_product_attention", with_cudnn)
    attention.attend(heads, heads, heads, None, "float32")  # which cuDNN has refused above
    attention.attend(heads, heads, heads, None, "bfloat16")
    assert asked == ["xla", "cudnn", "cudnn"]


@pytest.mark.parametrize(
    ("size", "gigabytes", "on_cpu", "on_gpu"),
    [(224, 8, 4, 64), (224, 1, 4, 16), (592, 8, 1, 8), (592, 80, 1, 64), (4096, 80, 1, 1)],
)
def test_a_batch_follows_the_patches_and_the_memory(size, gigabytes, on_cpu, on_gpu, monkeypatch):
    monkeypatch.setattr("simnet.encoders.loading._device_memory", lambda: gigabytes * 1e9)
    spec, devices = replace(ENCODERS["siglip"], image_size=size), jax.local_device_count()
    for backend, expected in (("cpu", on_cpu), ("gpu", on_gpu)):
        monkeypatch.setattr("jax.default_backend", lambda backend=backend: backend)
        assert full_batch_size(spec) == expected * devices


def test_a_batch_that_does_not_fit_is_halved_and_one_picture_names_the_encoder(
    tmp_path, monkeypatch
):
    encoder, devices = load_encoder(str(save_tiny_vit(tmp_path))), jax.local_device_count()
    pixels = np.random.default_rng(0).integers(0, 256, (9, 16, 16, 3), np.uint8)
    expected, compiled, room = encoder.encode(pixels), loading._compiled, devices

    def cramped(state, batch, *, forward):
        if len(batch) > room:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return forward(state, batch)

    monkeypatch.setattr(loading, "_compiled", lambda *key: partial(cramped, forward=compiled(*key)))
    np.testing.assert_allclose(encoder.run(pixels, 8 * devices).vectors, expected, atol=1e-5)
    room = 0
    with pytest.raises(InputError, match=r"one picture at a time.*--encoder"):
        encoder.encode(pixels)


def test_approximate_features_keep_their_shapes(tmp_path, without_onnx):
    checkpoint, pixels = (
        read_checkpoint(str(save_tiny_vit(tmp_path))),
        np.zeros((1, 16, 16, 3), "u1"),
    )
    vectors, regions = checkpoint.load("float32", fast=True).run(pixels, 1, grid=4)
    assert (vectors.shape, regions.shape) == ((1, 16), (1, 16, 16))


@pytest.mark.parametrize("backend", [pytest.param("cpu", marks=pytest.mark.slow), "gpu"])
def test_bfloat16_keeps_the_residual_stream_in_float32(backend, tmp_path, monkeypatch):
    """Real ViTs have a few huge values in the stream. Here every channel gets an offset of 1,000,
    which layer norms remove, and which leaves bfloat16 no digits for the picture."""
    monkeypatch.setattr("jax.default_backend", lambda: backend)
    path = save_tiny_vit(tmp_path, layers=2 + (backend == "gpu")) / "model.safetensors"
    tensors = load_file(path)
    tensors["vision_model.embeddings.position_embedding.weight"] += 1000
    save_file(tensors, path)
    pixels = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3), np.uint8)
    exact, rounded = (load_encoder(str(tmp_path), None, each) for each in ("float32", "bfloat16"))
    expected = exact.run(pixels, 4, grid=4).regions
    as_in_training = jax.jit(lambda network: network.encode(pixels, "bfloat16", 4))(exact.network)
    for found in (rounded.run(pixels, 4, grid=4), as_in_training):
        assert 0 < np.abs(found.regions - expected).max() < 0.05


@pytest.mark.slow
def test_a_vit_learns_in_bfloat16(tmp_path):
    network, pixels = load_encoder(str(save_tiny_vit(tmp_path))).network, np.ones((1, 16, 16, 3))
    gradients = jax.jit(nnx.grad(lambda network: network(pixels, "bfloat16").var()))(network)
    assert np.any(gradients["vision_model"]["encoder"]["layers"][0]["mlp"]["fc1"]["weight"][...])


def test_an_accelerator_reuses_no_bfloat16_features_of_the_first_release(
    tiny_weights, photos, encoded, tmp_path, monkeypatch
):
    config = FeatureConfig(str(save_tiny_vit(tmp_path / "vit")))
    examples = uncaptioned(photos)[:4]
    weights = load_features(examples, config, default_encoder="", precision="bfloat16").weights
    assert (tmp_path / f"cache/features/vit-{weights}-bfloat16-v1").is_dir()  # its name there
    assert encoded() == 4
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    for count in (4, 0):
        load_features(examples, config, default_encoder="", precision="bfloat16")
        assert encoded() == count


CROP = {"do_center_crop": True, "crop_size": 16}
PROCESSORS = [
    {"size": 16},
    {"size": 20, **CROP},
    {"feature_extractor_type": "ViTFeatureExtractor", "size": 20, **CROP},
    {"feature_extractor_type": "DeiTFeatureExtractor", "size": 21, "crop_size": 16},
    {"feature_extractor_type": "CLIPFeatureExtractor", "size": 20, "crop_size": 16},
    {"image_processor_type": "BeitImageProcessor", "size": [16, 16], "crop_size": 8},
    {"image_processor_type": "BitImageProcessorFast", "size": 16, "crop_size": 16},
    {"image_processor_type": "ViTImageProcessor", "size": {"shortest_edge": 20}, **CROP},
    {"image_processor_type": "SiglipImageProcessor", "size": {"height": 16, "width": 16}},
]


@pytest.mark.slow
@pytest.mark.parametrize("settings", PROCESSORS)
@pytest.mark.parametrize("file", ["preprocessor_config.json", "processor_config.json"])
def test_pictures_are_those_of_the_processors_class(settings, file, photographs, tmp_path):
    from transformers import AutoImageProcessor

    document = {"image_processor": settings} if file == "processor_config.json" else settings
    (save_tiny_vit(tmp_path) / file).write_text(json.dumps(document))
    spec = find_encoder(str(tmp_path))
    processor = AutoImageProcessor.from_pretrained(tmp_path, backend="pil")
    for picture in map(Image.open, photographs):
        ours = (load_image(picture, 16, spec.framing) / 255 - spec.mean) / spec.deviation
        theirs = processor(picture)["pixel_values"][0]
        np.testing.assert_allclose(ours, np.moveaxis(theirs, 0, -1), atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "recorded", "framing"),
    [
        ({"size": 16}, "ec21102ec4575801", Framing(None, Image.Resampling.BILINEAR)),
        ({"size": 20, **CROP}, "3cecc192a88629ff", Framing(20, Image.Resampling.BILINEAR)),
    ],
)
def test_a_model_of_the_first_release_keeps_its_framing(settings, recorded, framing, tmp_path):
    """The fingerprints are those that release 0.1 gives."""
    name = str(save_tiny_vit(tmp_path))
    edit(tmp_path / "preprocessor_config.json", **settings)
    found = read_checkpoint(name, recorded=recorded)
    assert (found.fingerprint, found.spec.framing) == (recorded, framing)
    assert read_checkpoint(found.spec.name).fingerprint == recorded
    assert plain_name(found.spec.name) == name
    assert (read_checkpoint(name).fingerprint == recorded) == (framing.shorter_side is None)


@pytest.mark.slow
def test_siglip_as_transformers_saves_it_has_the_same_pictures_and_tokens(tmp_path):
    import transformers

    repo = ENCODERS["siglip"].repo
    processor = transformers.AutoProcessor.from_pretrained(repo)
    processor.save_pretrained(tmp_path)
    sizes = {"vision_config": SIZES | {"image_size": 224}, "text_config": TEXT}
    transformers.SiglipModel(transformers.SiglipConfig(**sizes)).save_pretrained(tmp_path)
    assert not {"tokenizer.json", "preprocessor_config.json"} & {p.name for p in tmp_path.iterdir()}
    assert find_encoder(str(tmp_path)).framing == ENCODERS["siglip"].framing

    texts = ["A black/white dog.", "3 < 4 > 2 , (right)?", "zoë's  café 猫", "word " * 90, "?"]
    expected = processor.tokenizer(texts, padding="max_length", truncation=True)["input_ids"]
    for name in (str(tmp_path), "siglip"):
        np.testing.assert_array_equal(TextEncoder(name, None, "float32").tokenize(texts), expected)


@pytest.mark.parametrize("suffix", ["", FIRST_FRAMING])
@pytest.mark.parametrize("pictures", [{"rescale_factor": 0.003}, {"size": 20, **CROP}])
def test_a_copy_to_share_has_the_same_fingerprint_and_no_path(suffix, pictures, tmp_path):
    folder = save_tiny_vit(tmp_path / "private")
    edit(folder / "config.json", _name_or_path=str(folder))
    edit(folder / "preprocessor_config.json", origin=str(folder), **pictures)
    copy_encoder(f"{folder}{suffix}", None, tmp_path / "copy")
    copy = read_checkpoint(str(tmp_path / "copy"))
    assert copy.fingerprint == read_checkpoint(f"{folder}{suffix}").fingerprint
    assert not any(b"private" in path.read_bytes() for path in copy.path.parent.iterdir())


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
        ("preprocessor_config", {"image_processor_type": "DPTImageProcessor"}, "known ones are"),
        ("preprocessor_config", {"size": {"shortest_edge": 16}}, "must be square"),
        ("preprocessor_config", {"image_mean": [0, float("nan"), 0]}, "image_mean must hold"),
        ("preprocessor_config", {"do_resize": False}, "do_resize"),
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
