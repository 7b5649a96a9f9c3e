"""Made-up captions and features, with the sizes and word statistics of a real data set."""

import json
from pathlib import Path

import numpy as np

from data_tools.features.files import Features, write_features

_TOPICS = 200


class _Noise:
    """Regions that are made as they are written, since all of them needn't fit in memory."""

    def __init__(self, images, shape):
        self.shape, self.dtype = (images, *shape), np.dtype("f2")
        self._kinds = np.random.default_rng(1).standard_normal((_TOPICS, *shape)).astype("f2")

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, numbers):
        return self._kinds[numbers % _TOPICS]


def write_made_up(
    folder: Path, training: int, width: int, words: int, held_out: int = 1000, regions=None
):
    """Five captions of about 11 words for each image, by Zipf's law. Returns the two files.

    `regions` is the shape of one image's, if there are to be any.
    """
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
    write_features(
        folder / "features.npz",
        Features(names, values, regions=regions and _Noise(len(names), regions)),
    )
    return folder / "captions.jsonl", folder / "features.npz"
