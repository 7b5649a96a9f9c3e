"""Recognising the images that a model was trained on, whatever they are called now.

An image has up to four 64-bit keys, and is recognised if any of them is: its file's bytes, its
features, its name together with its captions, and its captions alone.
"""

from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

import numpy as np
from jaxtyping import Bool, UInt64

from data_tools.datasets.records import Example
from data_tools.features.files import Features
from data_tools.io.progress import warn
from data_tools.io.storage import fingerprint

Keys = UInt64[np.ndarray, " keys"]

_NO_KEY = 0
# Captions alone identify an image only if they are long, and the data hardly ever repeats them.
_FEWEST_WORDS, _FEWEST_IMAGES, _DISTINCT_SHARE = 15, 50, 0.99


def keys_to_record(examples: Sequence[Example], features: Features | None = None) -> Keys:
    """For training images. Their rows come first in `features`."""
    keys = image_keys(examples, features)
    distinct = len({example.captions for example in examples})
    if distinct < max(_FEWEST_IMAGES, _DISTINCT_SHARE * len(examples)):
        keys[:, 0] = _NO_KEY
    return np.unique(keys[keys != _NO_KEY])


def image_keys(
    examples: Sequence[Example], features: Features | None = None
) -> UInt64[np.ndarray, "images 4"]:
    keys = np.full((len(examples), 4), _NO_KEY, np.uint64)
    for number, (example, own) in enumerate(zip(examples, keys, strict=True)):
        texts = sorted("".join(filter(str.isalnum, text.lower())) for text in example.captions)
        if sum(len(text.split()) for text in example.captions) >= _FEWEST_WORDS:
            own[0] = _key(texts)
        own[1] = _key(PurePosixPath(example.name).stem.lower(), texts)
        if features and np.ptp(row := features.values[number]):
            with np.errstate(over="ignore"):
                own[2] = _key(row.astype(np.float16))  # as a smaller copy of the file holds it
    if features and features.digests:
        keys[:, 3] = file_keys(features.digests[: len(examples)])
    return keys


def file_keys(digests: Iterable[str]) -> Keys:
    return np.array([_key(digest) for digest in digests], np.uint64)


def warn_if_seen(
    is_seen: Bool[np.ndarray, " images"], names: Sequence[str], model: object, split: str
) -> int:
    """Returns how many of a split's images are among the model's training images."""
    if count := int(is_seen.sum()):
        warn(
            f"LEAK: {model} was trained on {count:,} of these {len(names):,} {split} images, "
            f"such as {names[int(is_seen.argmax())]}. Scores on them say nothing about new images. "
            "Score the split that was held out in training, or take those images out."
        )
    return count


def _key(*parts: object) -> int:
    return int(fingerprint(*parts), 16)
