"""CIDEr's document frequencies: for how many images each n-gram was written."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float64, Int64, UInt64
from numpy import ndarray

from data_tools.errors import InputError
from data_tools.metrics import keys
from data_tools.metrics.corpus import Corpus

SCALE = 10
"""The CIDEr of a caption that equals all its references."""
SIGMA = 6
"""That of CIDEr's Gaussian penalty on a difference in length."""


@dataclass(frozen=True, eq=False, repr=False)
class Frequencies:
    """Counted on one set of images with `Frequencies.count`, and good for scoring any other."""

    images: int
    _keys: list[UInt64[ndarray, " _"]]
    _counts: list[Int64[ndarray, " _"]]

    @classmethod
    def count(cls, captions: Sequence[Sequence[Sequence[str]]]) -> "Frequencies":
        """Count from each image's tokenised captions."""
        if len(captions) < 2:
            raise InputError(
                f"CIDEr's frequencies need the captions of two or more images, not {len(captions)}."
            )
        corpus = Corpus.index(caption for image in captions for caption in image)
        return count_frequencies(corpus, np.cumsum([0, *map(len, captions)]))


def count_frequencies(corpus: Corpus, image_starts: Int64[ndarray, " images+1"]) -> Frequencies:
    """Image `i` has the captions from `image_starts[i]` to `image_starts[i + 1]`, the first 0."""
    image_count = len(image_starts) - 1
    counts = []
    for bags in corpus.bags:
        images = np.repeat(np.arange(image_count), np.diff(bags.starts[image_starts]))
        uses = keys.distinct((images << 32 | bags.ngrams[: len(images)]).view(np.uint64))
        counts.append(np.bincount(uses.view(np.int64) & 0xFFFFFFFF, minlength=len(bags.keys)))
    return Frequencies(image_count, [bags.keys for bags in corpus.bags], counts)


def rarities(frequencies: Frequencies, corpus: Corpus) -> list[Float64[ndarray, " _"]]:
    """log(images / frequency) for the corpus's n-grams, by order. Unseen counts as seen once."""
    by_order = []
    for known, counts, bags in zip(
        frequencies._keys, frequencies._counts, corpus.bags, strict=True
    ):
        seen = np.append(counts, 0)[keys.find(known, bags.keys)]
        by_order.append(np.log(frequencies.images / np.maximum(seen, 1)))
    return by_order
