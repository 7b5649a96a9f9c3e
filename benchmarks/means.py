"""Measure the means of an encoder's image and text vectors, which `--text` centres them on.

python -m benchmarks.means --data COCO_SAMPLE --encoder siglip

The means of the training photographs and their captions go into the package's own file.
"""

from pathlib import Path

import tyro
from safetensors.numpy import load_file, save_file

from data_tools.datasets import DataSource, load_dataset
from simnet.config.features import FeatureConfig
from simnet.encoders.features import load_features
from simnet.encoders.text import TextEncoder
from simnet.retrieval.text_projection import MEANS_FILE, measure_means


def main(data: Path, encoder: str) -> None:
    examples = load_dataset(DataSource(data)).split("train")
    images = load_features(examples, FeatureConfig(), default_encoder=encoder, precision="bfloat16")
    captions = [example.captions[0] for example in examples]
    means = measure_means(images.values, TextEncoder(encoder, None, "bfloat16").embed(captions))
    known = load_file(MEANS_FILE) if MEANS_FILE.exists() else {}
    save_file(known | {images.weights: means}, MEANS_FILE)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
