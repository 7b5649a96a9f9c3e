"""A network of two layers in ResNet-50's place, for tests of all that surrounds a network.

Run as a script, it encodes a folder and halts at every batch and every save, so that a test can
kill it there.
"""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from flax import nnx
from safetensors.numpy import save_file

from simnet.encoders.catalog import ENCODERS
from simnet.encoders.layers import Conv, Network, as_regions
from simnet.encoders.vit import ViT
from simnet.encoders.vit_configs import find_encoder
from simnet.encoders.weights import Checkpoint, read_checkpoint


class Tiny(Network):
    def __init__(self, spec):
        super().__init__(spec)
        self.patches = Conv(3, 4, 32, stride=32, padded=False)
        self.widen = Conv(4, spec.region_width, 1, bias=True)

    def trunk(self, images):
        return as_regions(self.widen(nnx.tanh(self.patches(images))))


class TinyVgg(Tiny):
    def pool(self, regions):
        return jnp.tile(regions.mean(axis=1), (1, 8))


def tiny_tensors(seed=0, width=2048):
    shapes = {
        "patches.weight": (4, 3, 32, 32),
        "widen.weight": (width, 4, 1, 1),
        "widen.bias": width,
    }
    random = np.random.default_rng(seed)
    return {name: random.normal(0, 0.02, size).astype(np.float32) for name, size in shapes.items()}


def save_tiny(path, seed=0, width=2048):
    save_file(tiny_tensors(seed, width), path)
    return path


def tiny_spec(name="resnet50", network="Tiny", width=2048):
    """The catalog's row, with the tiny network and the fingerprint of its weights."""
    spec = replace(ENCODERS[name], network=f"{__name__}:{network}")
    return replace(spec, fingerprint=Checkpoint.of(spec, None, tiny_tensors(0, width)).fingerprint)


def save_tiny_vit(folder, layers=1):
    """A plain ViT with 4 x 4 patches, as a folder for --encoder."""
    folder.mkdir(exist_ok=True)
    sizes = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": layers,
        "patch_size": 4,
    }
    config = {"model_type": "vit", "num_attention_heads": 2, "image_size": 16, **sizes}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text('{"size": 16}')
    random, tensors = np.random.default_rng(0), {}
    for path, node in nnx.iter_graph(ViT(find_encoder(str(folder)))):
        if isinstance(node, nnx.Variable):
            tensor = random.normal(0, 0.2, node.shape) + ("norm" in str(path) and "weight" in path)
            tensor = tensor.transpose(3, 2, 0, 1) if tensor.ndim == 4 else tensor
            tensors[".".join(map(str, path))] = np.ascontiguousarray(tensor, np.float32)
    save_file(tensors, folder / "model.safetensors")
    return folder


def load_encoder(name, weights=None, precision="float32"):
    return read_checkpoint(name, weights).load(precision)


def extract_with_halts(photos, weights, out):
    from data_tools.features import cache as feature_cache
    from simnet.config.features import FeatureConfig
    from simnet.encoders.features import load_regions
    from simnet.encoders.loading import Encoder
    from simnet.extract import main

    def halting(event, function):
        def halt_then_call(*arguments, **options):
            print(event, flush=True)
            sys.stdin.readline()
            return function(*arguments, **options)

        return halt_then_call

    ENCODERS["resnet50"] = tiny_spec()
    feature_cache.SAVE_SECONDS = 0
    Encoder.run, os.fsync = halting("batch", Encoder.run), halting("save", os.fsync)
    main(["--data", photos, "--encoder", "resnet50", "--encoder-weights", weights, "--out", out])
    config = FeatureConfig(encoder_weights=Path(weights))
    load_regions(sorted(Path(photos).iterdir()), config, default_encoder="resnet50")


if __name__ == "__main__":
    extract_with_halts(*sys.argv[1:])
