"""ψ: how alike two images' captions are, under all seven metrics."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float32, Float64, Int
from numpy import ndarray

from data_tools.errors import InputError
from data_tools.metrics import cider
from data_tools.metrics.bleu import Bleu
from data_tools.metrics.corpus import Comparisons, Corpus, check_length
from data_tools.metrics.frequencies import Frequencies
from data_tools.metrics.meteor.metric import Meteor
from data_tools.metrics.metric import CorpusMetric, on_every_core
from data_tools.metrics.rouge import Rouge
from data_tools.text.language import is_english


class PairScorer:
    """Indexes each image's tokenised captions once, and then scores any number of image pairs.

    Each caption of one image is scored against all captions of the other. ψ is the mean over the
    captions and then over the two directions, so ψ(i, j) = ψ(j, i). CIDEr is divided by 10, and
    METEOR has no paraphrases. It has exact, stem and synonym matches for English words, and only
    exact matches for other languages and for characters.
    """

    def __init__(
        self, captions: Sequence[Sequence[Sequence[str]]], frequencies: Frequencies
    ) -> None:
        for number, image in enumerate(captions):
            if not image:
                raise InputError(f"Image {number} has no captions. Each needs at least one.")
            check_length(max(image, key=len), f"A caption of image {number}")
        corpus = Corpus.index(caption for image in captions for caption in image)
        self._image_starts = np.cumsum([0, *map(len, captions)])
        self._metrics: list[CorpusMetric] = [
            Bleu(corpus),
            Meteor(corpus, "synonyms" if _are_english_words(captions) else "exact"),
            Rouge(corpus),
            cider.Cider(corpus, frequencies),
        ]

    def score(self, pairs: Int[ndarray, "n 2"]) -> Float32[ndarray, "n 7"]:
        """ψ for rows of two image numbers. Columns are in the order of `METRICS`, from 0 to 1."""
        pairs = np.asarray(pairs)
        images = len(self._image_starts) - 1
        if pairs.shape[1:] != (2,) or pairs.dtype.kind not in "iu":
            raise InputError(
                f"Pairs must be integers of shape (n, 2), not {pairs.dtype} of {pairs.shape}."
            )
        if pairs.size and not 0 <= pairs.min() <= pairs.max() < images:
            raise InputError(f"Pairs must hold image numbers from 0 to {images - 1}.")
        return on_every_core(self._score_chunk, pairs)

    def _score_chunk(self, pairs: Int[ndarray, "n 2"]) -> Float32[ndarray, "n 7"]:
        sources, targets = pairs.astype(np.int64).ravel(), pairs[:, ::-1].astype(np.int64).ravel()
        starts = self._image_starts
        sizes = starts[sources + 1] - starts[sources]
        first_rows = np.cumsum(sizes) - sizes
        comparisons = np.stack([starts[sources] - first_rows, starts[targets], starts[targets + 1]])
        comparisons = np.repeat(comparisons.T, sizes, axis=0)
        comparisons[:, 0] += np.arange(len(comparisons))

        means = np.add.reduceat(self._compare(comparisons), first_rows) / sizes[:, None]
        return ((means[0::2] + means[1::2]) / 2).astype(np.float32)

    def score_captions(
        self, captions: Int[ndarray, " n"], images: Int[ndarray, " n"]
    ) -> Float32[ndarray, "n 7"]:
        """The terms that ψ averages: each caption against all captions of an image.

        Captions are numbered image after image.
        """
        columns = captions, self._image_starts[images], self._image_starts[images + 1]
        return on_every_core(self._compare, np.stack(columns, axis=1, dtype="i8")).astype("f4")

    def _compare(self, comparisons: Comparisons) -> Float64[ndarray, "comparisons 7"]:
        values = np.hstack([each.values(each.statistics(comparisons)) for each in self._metrics])
        values[:, -1] /= cider.SCALE
        return values


def _are_english_words(captions: Sequence[Sequence[Sequence[str]]]) -> bool:
    firsts = [image[0] for image in captions]
    are_words = any(len(token) > 1 for tokens in firsts for token in tokens)
    return are_words and is_english(" ".join(tokens) for tokens in firsts)
