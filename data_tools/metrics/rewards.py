"""Self-critical training's reward: CIDEr-D with the training captions' frequencies."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float64

from data_tools.metrics.cider import Cider
from data_tools.metrics.corpus import Corpus
from data_tools.metrics.frequencies import Frequencies

Tokens = Sequence[str]

_END = "<end_of_caption>"


class Rewards:
    """A caption's end counts as a word. Otherwise a fragment that stops on "with a" scores well."""

    def __init__(self, references: Sequence[Sequence[Tokens]]) -> None:
        self._references = [[[*caption, _END] for caption in image] for image in references]
        self._frequencies = Frequencies.count(self._references)

    def __call__(
        self, images: Sequence[int], captions: Sequence[Tokens], finished: Sequence[bool]
    ) -> Float64[np.ndarray, " captions"]:
        """Each caption against the references of the image with that number."""
        distinct, places = np.unique(images, return_inverse=True)
        references = [self._references[image] for image in distinct]
        written = [[*each, *[_END] * ends] for each, ends in zip(captions, finished, strict=True)]
        corpus = Corpus.index([*written, *(each for image in references for each in image)])
        starts = np.cumsum([len(written), *map(len, references)])
        comparisons = np.stack([np.arange(len(written)), starts[places], starts[places + 1]], 1)
        return Cider(corpus, self._frequencies).statistics(comparisons)[:, 0]
