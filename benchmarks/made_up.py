"""Made-up captions and features, with the sizes and word statistics of a real data set."""

import json
from pathlib import Path

import numpy as np

from data_tools.features.files import Features, write_features

_TOPICS = 200


def write_made_up(folder: Path, training: int, width: int, words: int, held_out: int = 1000):
    """Five captions of about 11 words for each image, by Zipf's law. Returns the two files."""
    generator = np.random.default_rng(0)
    names = tuple(f"{number:07}.jpg" for number in range(training + held_out))
    odds = np.cumsum(1 / np.arange(1, words + 1))
    lengths = generator.poisson(8, (len(names), 5)) + 3
    drawn = iter(np.searchsorted(odds, generator.uniform(0, odds[-1], lengths.sum())).tolist())
    with (folder / "captions.jsonl").open("w") as file:
        for number, name in enumerate(names):
            for length in lengths[number]:
                caption = " ".join(f"w{next(drawn)}" for _ in range(length))
                split = "train" if number < training else "val"
                print(json.dumps({"image": name, "split": split, "caption": caption}), file=file)

    centres = generator.standard_normal((_TOPICS, width), np.float32)
    values = generator.standard_normal((len(names), width), np.float32)
    for row in values:
        np.maximum(row + centres[generator.integers(_TOPICS)], 0, out=row)
    write_features(folder / "features.npz", Features(names, values))
    return folder / "captions.jsonl", folder / "features.npz"
