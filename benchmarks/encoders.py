"""Time each encoder from JPEG files to features, in turns with PyTorch and ONNX Runtime.

python -m benchmarks.encoders [--encoders resnet50 siglip] [--precision bfloat16]
"""

import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import torch
import tyro
from jaxtyping import Float32
from PIL import Image
from torch import nn

from benchmarks.measures import describe, machine, seconds
from benchmarks.pytorch_encoders import NETWORKS, random_network
from data_tools.io.images import load_image
from simnet.encoders.catalog import ENCODERS, EncoderSpec
from simnet.encoders.streaming import encode_each
from simnet.encoders.weights import Checkpoint
from simnet.runtime import Precision

Rows = Float32[np.ndarray, "images width"]
LARGE_DATA_SET = 10_000


@dataclass(frozen=True)
class Config:
    encoders: tuple[str, ...] = tuple(NETWORKS)
    precision: Precision = "float32"
    images: int | None = None
    """In each turn. None: 64 on a CPU, and 1,024 on a GPU."""
    turns: int = 3


def draw_jpegs(folder: Path, count: int) -> list[Path]:
    """Blurred noise in Flickr's usual size, which compresses about as photographs do."""
    random = np.random.default_rng(0)
    paths = [folder / f"{number}.jpg" for number in range(count)]
    for path in paths:
        noise = Image.fromarray(random.integers(0, 256, (94, 125, 3), np.uint8))
        noise.resize((500, 375), Image.Resampling.BICUBIC).save(path, quality=90)
    return paths


def fold_batch_norms(network: nn.Module) -> None:
    """Merge each batch normalisation into the convolution before it, as deployments do."""
    for module in list(network.modules()):
        for (name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
            if isinstance(norm, nn.BatchNorm2d):
                module.add_module(name, nn.utils.fuse_conv_bn_eval(conv, norm))
                module.add_module(norm_name, nn.Identity())


def peer_features(
    network: Callable[[np.ndarray], Rows], spec: EncoderSpec, batch_size: int, paths: Sequence[Path]
) -> Rows:
    """The same decoder as ours, in threads, so that the networks are what differs."""
    features = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        pictures = pool.map(partial(load_image, size=spec.image_size), paths)
        while batch := list(islice(pictures, batch_size)):
            features.append(network(np.stack(batch)))
    return np.concatenate(features)


class FromPixels(nn.Module):
    def __init__(self, network: nn.Module, spec: EncoderSpec) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("scale", torch.tensor([spec.mean, spec.deviation]))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        images = ((pixels / 255 - self.scale[0]) / self.scale[1]).to(self.scale.dtype)
        return self.network(images.permute(0, 3, 1, 2))[0].float()

    @torch.inference_mode()
    def of_array(self, pixels: np.ndarray) -> Rows:
        return self(torch.from_numpy(pixels).to(self.scale.device)).cpu().numpy()


def exported(peer: FromPixels, spec: EncoderSpec, file: Path) -> Callable[[np.ndarray], Rows]:
    example = torch.zeros(2, spec.image_size, spec.image_size, 3, dtype=torch.uint8)
    axes = {"pixels": {0: "images"}}
    torch.onnx.export(peer, example, file, input_names=["pixels"], dynamic_axes=axes, dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.cpu_count()
    session = onnxruntime.InferenceSession(file, options)
    return lambda pixels: session.run(None, {"pixels": pixels})[0]


def at_its_best(network, spec: EncoderSpec, sizes: Sequence[int], paths: Sequence[Path]):
    """With the batch size that suits it."""
    forms, few = [partial(peer_features, network, spec, n) for n in sizes], paths[: max(sizes)]
    for form, size in zip(forms, sizes, strict=True):
        form(few[:size])
    return min(forms, key=lambda form: seconds(partial(form, few)))


def ours(checkpoint: Checkpoint, precision: Precision, fast: bool = False, images: int = 0):
    encoder = checkpoint.load(precision, fast, images)

    def features(paths: Sequence[Path]) -> Rows:
        encoded = encode_each(encoder, paths, batch_size=encoder.batch_size)
        return np.stack([row.vectors for row in encoded])

    return features


def compare(name: str, paths: Sequence[Path], config: Config, device: str) -> None:
    spec, network = ENCODERS[name], random_network(name)
    state = network.state_dict().items()
    tensors = {key: value.numpy().copy() for key, value in state if value.is_floating_point()}
    checkpoint = Checkpoint.of(spec, Path(name), tensors)
    fold_batch_norms(network)
    peer, sizes = FromPixels(network, spec).eval(), (2, 8) if device == "cpu" else (64, 256)
    sides = {"exact": ours(checkpoint, config.precision, images=LARGE_DATA_SET)}
    sides["jax"] = ours(checkpoint, config.precision)
    if device == "cpu":  # in float32, which is all that it has there
        session = exported(peer, spec, paths[0].with_name("network.onnx"))
        sides["onnx"] = at_its_best(session, spec, sizes, paths)
    peer.to(device, getattr(torch, config.precision), memory_format=torch.channels_last)
    sides["pytorch"] = at_its_best(peer.of_array, spec, sizes, paths)
    found, *expected = (torch.tensor(side(paths[:2])) for side in sides.values())
    cosine = min(torch.cosine_similarity(found, each).min() for each in expected)
    sides["fast"] = ours(checkpoint, config.precision, fast=True)
    sides["fast"](paths[:2])

    turns = [{n: seconds(partial(f, paths)) for n, f in sides.items()} for _ in range(config.turns)]
    cells = [f"`{name}`", f"{np.median([len(paths) / turn['exact'] for turn in turns]):.1f}"]
    for own, other in (
        ("jax", "pytorch"),
        ("exact", "pytorch"),
        ("exact", "onnx"),
        ("fast", "pytorch"),
    ):
        cells.append(describe([t[other] / t[own] for t in turns], 2) if other in sides else "")
    print(f"| {' | '.join(cells)} | {cosine:.6f} |", flush=True)


def main(config: Config) -> None:
    # JAX would take most of a GPU's memory, and spread over several while PyTorch uses one.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    device = "cpu" if jax.default_backend() == "cpu" else "cuda"
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("JAX has an accelerator and PyTorch has none. Install PyTorch for CUDA.")
    torch.backends.cudnn.benchmark = True
    if device == "cuda":
        torch.set_float32_matmul_precision("high")  # TF32, which is JAX's default
    count = config.images or (64 if device == "cpu" else 1024)

    print(
        f"{machine()}, {jax.devices()[0].device_kind}, {config.precision}, JAX {jax.__version__}, "
        f"PyTorch {torch.__version__}, ONNX Runtime {onnxruntime.__version__}.\n"
        f"The median (and range) of {config.turns} turns over {count} JPEGs, with random weights."
        "\n\n| Encoder | Images a second | JAX over PyTorch | Over PyTorch | Over ONNX Runtime | "
        "`--fast` over PyTorch | Cosine |\n|---|---|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as folder:
        paths = draw_jpegs(Path(folder), count)
        for name in config.encoders:
            compare(name, paths, config, device)


if __name__ == "__main__":
    main(tyro.cli(Config))
