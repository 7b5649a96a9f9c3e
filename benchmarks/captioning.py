"""What a user of the shipped model waits for: one photograph, and the guided search.

python -m benchmarks.captioning [--features FLICKR8K_SIGLIP.npz]
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import tyro
from sklearn.datasets import load_sample_images

from benchmarks.measures import describe, machine, seconds
from data_tools.features.files import FeatureFile
from simnet import Captioner, Decoding
from simnet.encoders.catalog import ENCODERS

PEER = """
import sys, torch
from PIL import Image
from transformers import SiglipImageProcessorPil, SiglipVisionModel

pixels = SiglipImageProcessorPil.from_pretrained(sys.argv[1])(Image.open(sys.argv[2]), return_tensors="pt")
with torch.inference_mode():
    print(SiglipVisionModel.from_pretrained(sys.argv[1])(**pixels).pooler_output[0, 0])
"""  # noqa: E501


def in_turns(work: str, ours, other, turns: int) -> None:
    times = [(seconds(ours), seconds(other)) for _ in range(1 + turns)][1:]  # after a warm-up
    cells = [describe(side, 1) for side in zip(*times, strict=True)]
    print(
        f"| {work} | {' | '.join(cells)} | {describe([a / b for a, b in times], 2)} |", flush=True
    )


def main(features: Path | None = None, turns: int = 5) -> None:
    """Guided search is timed only with `features` of real photographs, since lengths matter."""
    print(f"{machine()}\n\n| Work | Seconds | Of the other | Ratio |\n|---|---|---|---|")
    photo = load_sample_images().filenames[0]
    commands = ["-m", "simnet", "caption", photo], ["-c", PEER, ENCODERS["siglip"].repo, photo]
    run = partial(subprocess.run, check=True, capture_output=True)
    for command in commands:  # to download
        run([sys.executable, *command])
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    processes = (partial(run, [sys.executable, *each], env=offline) for each in commands)
    in_turns("One photograph, beside `transformers`", *processes, turns)
    if features:
        decode = partial(
            Captioner.load().caption_features, FeatureFile(features).read().values[:1000]
        )
        plain = partial(decode, Decoding(3, guidance=0, consensus=0, repetition_penalty=0))
        in_turns("Guided search of 1,000 images, beside a plain beam of 3", decode, plain, turns)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
