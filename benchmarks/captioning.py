"""What a user of the shipped model waits for: whole processes, and the guided search.

python -m benchmarks.captioning [--features FLICKR8K_SIGLIP.npz] [--photos FOLDER]
"""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import tyro

from benchmarks.encoders import draw_jpegs
from benchmarks.measures import describe, machine, seconds
from data_tools.features.files import FeatureFile
from data_tools.io.images import find_images
from simnet import Captioner, Decoding, api
from simnet.encoders.catalog import ENCODERS

FOLDER_SIZE = 65
PEER = """
import sys, torch
from itertools import islice
from PIL import Image
from transformers import SiglipImageProcessorPil, SiglipVisionModel

repo, *paths = sys.argv[1:]
processor, model = SiglipImageProcessorPil.from_pretrained(repo), SiglipVisionModel.from_pretrained(repo)
pictures = map(Image.open, paths)
with torch.inference_mode():
    while batch := list(islice(pictures, 8)):
        print(model(**processor(batch, return_tensors="pt")).pooler_output[:, 0])
"""  # noqa: E501
# A child's peak counts its parent's memory, so a small process stands between.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)
"""


def process(command: list, photos: list[Path], cache: Path) -> tuple[float, float]:
    """Its seconds and peak megabytes. It finds compiled code in the cache, but no features."""
    shutil.rmtree(cache / "pictures", ignore_errors=True)
    whole, printed = [sys.executable, "-c", PEAK, sys.executable, *command, *photos], []
    settings = os.environ | {"HF_HUB_OFFLINE": "1", "SIMNET_CACHE": str(cache)}
    time = seconds(lambda: printed.append(subprocess.check_output(whole, env=settings)))
    return time, float(printed[0])


def compare_processes(photos: list[Path], scratch: Path, turns: int, other: Path | None) -> None:
    api.export(model="shipped", format="onnx", out=scratch / "exact")
    api.export(model="shipped", format="onnx", fast=True, out=scratch / "fast")
    caption = ["-m", "simnet", "caption"]
    commands = {
        "The `transformers` script": ["-c", PEER, ENCODERS["siglip"].repo],
        "`simnet caption`": caption,
        "`simnet caption --fast`": [*caption, "--fast"],
        "An export's script": [scratch / "exact/caption.py"],
        "That of `export --fast`": [scratch / "fast/caption.py"],
    } | ({"Another model": [*caption, "--model", other]} if other else {})
    found = [
        [
            [process(each, photos[:count], scratch / "cache") for count in (1, len(photos))]
            for each in commands.values()
        ]
        for _ in range(1 + turns)  # the first compiles and converts
    ]
    times, peaks = np.moveaxis(found[1:], 3, 0)
    one, further = times[:, :, 0], (times[:, :, 1] - times[:, :, 0]) / (len(photos) - 1)
    print("| Command | One photograph, s | Share | Each further, s | Times as fast | Peak MB |")
    for n, name in enumerate(commands):
        cells = describe(one[:, n], 1), describe(one[:, n] / one[:, 0], 2)
        cells += describe(further[:, n], 3), describe(further[:, 0] / further[:, n], 2)
        print(f"| {name} | {' | '.join(cells)} | {peaks[:, n].max():,.0f} |", flush=True)


def main(
    features: Path | None = None,
    photos: Path | None = None,
    turns: int = 3,
    other: Path | None = None,
) -> None:
    """A search's time depends on its captions, so give real `photos` and `features` if you can."""
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        paths = find_images([photos]) if photos else draw_jpegs(Path(scratch), FOLDER_SIZE)
        compare_processes(paths[:FOLDER_SIZE], Path(scratch), turns, other)
    if features:
        rows = FeatureFile(features).read().values[:256]
        decode = partial(Captioner.load().caption_features, rows)
        sides = decode, partial(decode, Decoding(plain=True))
        times = [[seconds(side) for side in sides] for _ in range(1 + turns)][1:]
        print(f"Its search over a plain beam of 3: {describe([a / b for a, b in times], 1)}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
