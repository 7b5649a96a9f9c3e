"""Recognising the images that a model was trained on, whatever they are called now.

An image has up to four 64-bit keys, and is recognised if any of them is: its file's bytes, its
features, its name together with its captions, and its captions alone. Text without photographs
has a key for each caption.
"""

from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, UInt64

from data_tools.datasets.records import Example
from data_tools.features.files import Features
from data_tools.io.storage import fingerprint

Keys = UInt64[np.ndarray, " keys"]

_NO_KEY = 0
# Captions alone identify an image only if they are long, and the data hardly ever repeats them.
_FEWEST_WORDS, _FEWEST_IMAGES, _DISTINCT_SHARE = 15, 50, 0.99
_FEWEST_VALUES = (
    4  # a row with fewer different ones, such as a one-hot class, is no photograph's own
)


class TrainingKeys(NamedTuple):
    """What a model records of its training data."""

    images: Keys
    captions: Keys = np.empty(0, np.uint64)
    """Of text without photographs."""

    def __or__(self, other: "TrainingKeys") -> "TrainingKeys":
        return TrainingKeys(*map(np.union1d, self, other))

    def knows(
        self, examples: Sequence[Example], features: Features | None
    ) -> Bool[np.ndarray, " images"]:
        """Text must have most of an image's captions, since one sentence fits many photographs."""
        is_known = np.isin(image_keys(examples, features), self.images).sum(axis=1) > 0
        if text := set(self.captions.tolist()):
            for number, example in enumerate(examples):
                own = caption_keys([example]).tolist()
                is_known[number] |= len(text.intersection(own)) > len(own) / 2
        return is_known


def keys_to_record(examples: Sequence[Example], features: Features | None = None) -> Keys:
    """For training images. Their rows come first in `features`."""
    keys = telling_keys(examples, features)
    return np.unique(keys[keys != _NO_KEY])


def telling_keys(
    examples: Sequence[Example], features: Features | None = None
) -> UInt64[np.ndarray, "images 4"]:
    """As `image_keys`, less those of captions alone where the data repeats its captions."""
    keys = image_keys(examples, features)
    distinct = len({example.captions for example in examples})
    if distinct < max(_FEWEST_IMAGES, _DISTINCT_SHARE * len(examples)):
        keys[:, 0] = _NO_KEY
    return keys


def are_copies(
    keys: UInt64[np.ndarray, "images 4"], others: UInt64[np.ndarray, "others 4"]
) -> Bool[np.ndarray, " images"]:
    return np.isin(keys, others[others != _NO_KEY]).sum(axis=1) > 0


def image_keys(
    examples: Sequence[Example], features: Features | None = None
) -> UInt64[np.ndarray, "images 4"]:
    keys = np.full((len(examples), 4), _NO_KEY, np.uint64)
    for number, (example, own) in enumerate(zip(examples, keys, strict=True)):
        texts = sorted(map(_letters, example.captions))
        if sum(len(text.split()) for text in example.captions) >= _FEWEST_WORDS:
            own[0] = _key(texts)
        own[1] = _key(PurePosixPath(example.name).stem.lower(), texts)
        if features and _has_many_values(row := features.values[number]):
            with np.errstate(over="ignore"):
                own[2] = _key(row.astype(np.float16))  # as a smaller copy of the file holds it
    if features and features.digests:
        keys[:, 3] = file_keys(features.digests[: len(examples)])
    return keys


def example_ids(examples: Iterable[Example]) -> Keys:
    """They find images again in their own data, where captions alone may be shared."""
    return np.array([_key(example.name, example.captions) for example in examples], np.uint64)


def file_keys(digests: Iterable[str]) -> Keys:
    return np.array([_key(digest) for digest in digests], np.uint64)


def caption_keys(examples: Iterable[Example]) -> Keys:
    """Case, spacing and punctuation don't count."""
    keys = {_key(_letters(text)) for example in examples for text in example.captions}
    return np.array(sorted(keys), np.uint64)


def _letters(caption: str) -> str:
    return "".join(filter(str.isalnum, caption.lower()))


def _has_many_values(row: np.ndarray) -> bool:
    return any(len(np.unique(part)) >= _FEWEST_VALUES for part in (row[:32], row))


def _key(*parts: object) -> int:
    return int(fingerprint(*parts), 16)
