"""Time each encoder from JPEG files to features, in turns with channels-last PyTorch.

python -m benchmarks.encoders [--encoders resnet50 siglip] [--precision bfloat16]
"""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

import jax
import numpy as np
import torch
import tyro
from jaxtyping import Float32
from PIL import Image
from safetensors.numpy import load_file, save_file
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.measures import apart, matrix_rate, peak_gigabytes
from benchmarks.pytorch_encoders import NETWORKS, random_network
from data_tools.io.images import load_image
from simnet.encoders.catalog import ENCODERS, EncoderSpec
from simnet.encoders.loading import Encoder
from simnet.encoders.networks import build_network
from simnet.encoders.streaming import encode_each
from simnet.encoders.weights import Checkpoint
from simnet.runtime import Precision

Rows = Float32[np.ndarray, "images width"]


@dataclass(frozen=True)
class Config:
    encoders: tuple[str, ...] = tuple(NETWORKS)
    precision: Precision = "float32"
    images: int | None = None
    """In each turn. None: 8 on a CPU, and 1,024 on a GPU."""
    turns: int = 5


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


@torch.inference_mode()
def pytorch_features(
    network: nn.Module, spec: EncoderSpec, paths: Sequence[Path], batch_size: int
) -> Rows:
    """The same decoder as ours, in threads, so that the networks are what differs."""
    like = next(network.parameters())
    mean, deviation = torch.tensor([spec.mean, spec.deviation], device=like.device)
    features = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        pictures = pool.map(partial(load_image, size=spec.image_size), paths)
        while batch := list(islice(pictures, batch_size)):
            pixels = torch.from_numpy(np.stack(batch)).to(like.device)
            images = ((pixels / 255 - mean) / deviation).to(like.dtype).permute(0, 3, 1, 2)
            features.append(network(images)[0].float())
    return torch.cat(features).cpu().numpy()


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def describe(values: Sequence[float], digits: int) -> str:
    middle, low, high = statistics.median(values), min(values), max(values)
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def our_encoder(name: str, weights: Path, precision: Precision) -> Encoder:
    checkpoint = Checkpoint(ENCODERS[name], weights, load_file(weights), "random")
    return Encoder(build_network(checkpoint), "random", precision)


def prepare(peer: nn.Module, precision: Precision, device: str) -> nn.Module:
    fold_batch_norms(peer)
    return peer.to(device, getattr(torch, precision), memory_format=torch.channels_last)


def our_peak(name: str, weights: Path, paths: Sequence[Path], config: Config) -> float:
    list(encode_each(our_encoder(name, weights, config.precision), paths))
    return peak_gigabytes()


def their_peak(name: str, paths: Sequence[Path], config: Config, device: str) -> float:
    peer = prepare(random_network(name), config.precision, device)
    pytorch_features(peer, ENCODERS[name], paths, len(paths))
    return peak_gigabytes()


def compare(name: str, paths: Sequence[Path], config: Config, device: str) -> None:
    spec, peer = ENCODERS[name], random_network(name)
    state, weights = peer.state_dict(), paths[0].with_name("weights.safetensors")
    save_file({key: state[key].numpy() for key in state if state[key].is_floating_point()}, weights)
    encoder = our_encoder(name, weights, config.precision)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        peer(torch.zeros(1, 3, spec.image_size, spec.image_size))
    prepare(peer, config.precision, device)

    def ours(paths: Sequence[Path] = paths) -> Rows:
        return np.stack(
            [row.vectors for row in encode_each(encoder, paths, batch_size=encoder.batch_size)]
        )

    # PyTorch gets the better of two batch sizes.
    sizes = (2, 8) if device == "cpu" else (64, 256)
    peers = [partial(pytorch_features, peer, spec, paths, size) for size in sizes]
    for size in sizes:  # to warm up
        expected = pytorch_features(peer, spec, paths[:size], size)
    theirs = min(peers, key=seconds)

    batch = paths[: encoder.batch_size]
    first_call = seconds(partial(ours, batch))
    start = time.perf_counter()
    found = ours(batch)
    compiling = first_call - (time.perf_counter() - start)
    cosine = torch.cosine_similarity(torch.tensor(found), torch.tensor(expected[: len(found)]))

    turns = [(seconds(ours), seconds(theirs)) for _ in range(config.turns)]
    rates = [describe([len(paths) / turn[side] for turn in turns], 1) for side in (0, 1)]
    ratio = describe([their_time / our_time for our_time, their_time in turns], 2)
    peaks = (
        apart(our_peak, name, weights, batch, config),
        apart(their_peak, name, batch, config, device),
    )
    speeds = len(paths) / np.median(turns, axis=0)
    shares = speeds * counter.get_total_flops() / matrix_rate(config.precision)
    cells = [name, *rates, ratio, f"{compiling:.1f} s", "{:.1f} / {:.1f}".format(*peaks)]
    cells += ["{:.0%} / {:.0%}".format(*shares), f"{cosine.min():.6f}"]
    print(f"| {' | '.join(cells)} |", flush=True)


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
    count = config.images or (8 if device == "cpu" else 1024)

    print(
        f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores, {config.precision}, JAX "
        f"{jax.__version__}, PyTorch {torch.__version__}. Both have the same random weights.\n"
        f"Images a second: the median (and range) of {config.turns} turns over {count} JPEGs.\n\n"
        "| Encoder | SimNet | PyTorch | Ratio | Compiling | Peak GB | Share of rate | Cosine |\n"
        "|---|---|---|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as folder:
        paths = draw_jpegs(Path(folder), count)
        for name in config.encoders:
            compare(name, paths, config, device)


if __name__ == "__main__":
    main(tyro.cli(Config))
