"""Each training image's captions as one vector of phrases, weighted as CIDEr weighs them.

The product of two such vectors is CIDEr between their captions, without its clipping and its
penalty on length. Being linear, it can be averaged over images before any caption is written.
"""

from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy
from jaxtyping import Float, Int

from data_tools.metrics import keys
from data_tools.metrics.corpus import ORDERS, Corpus
from data_tools.metrics.frequencies import SCALE, count_frequencies, rarities
from data_tools.text.vocabulary import NO_WORD, UNKNOWN, Vocabulary

Expected: TypeAlias = "scipy.sparse.csr_array | np.ndarray"
"""The phrase vector that is predicted for each image, as images x phrases."""


class Captions(NamedTuple):
    """Word numbers, caption after caption and image after image."""

    words: Int[np.ndarray, " tokens"]
    caption_starts: Int[np.ndarray, " captions+1"]
    image_starts: Int[np.ndarray, " images+1"]


class PhraseList(NamedTuple):
    words: Int[np.ndarray, "phrases 4"]
    """Each phrase, after `NO_WORD`s."""
    rarity: Float[np.ndarray, " phrases"]
    """log(images / images that it was written for)."""
    worth: Float[np.ndarray, " phrases"]
    """What it adds to `agreement` in a typical caption, for each unit of its expected weight."""


def list_phrases(captions: Captions, vocabulary: Vocabulary) -> PhraseList:
    """Those of one to four known words that two images or more share, the commonest first."""
    corpus = Corpus(list(vocabulary.words), captions.words, captions.caption_starts)
    frequencies, parts = count_frequencies(corpus, captions.image_starts), []
    found = corpus.phrases(ORDERS), rarities(frequencies, corpus), corpus.bags
    for before, ((positions, phrase_keys), rarity, bags) in enumerate(zip(*found, strict=True)):
        first_uses = positions[np.unique(phrase_keys, return_index=True)[1]]
        words = captions.words[first_uses[:, None] + np.arange(before + 1)[None, :]]
        kept = (rarity < np.log(frequencies.images / 1.5)) & (words != UNKNOWN).all(axis=1)
        words = np.pad(words, ((0, 0), (ORDERS - 1 - before, 0)), constant_values=NO_WORD)
        typical = np.sqrt(np.square(bags.counts * rarity[bags.ngrams]).sum() / len(bags.starts[1:]))
        parts.append((words[kept], rarity[kept], rarity[kept] * SCALE / ORDERS / (typical or 1)))
    words, rarity, worth = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(rarity, kind="stable")
    return PhraseList(words[order], rarity[order].astype("f4"), worth[order].astype("f4"))


def mean_by_image(
    captions: "scipy.sparse.csr_array", image_starts: np.ndarray
) -> "scipy.sparse.csr_array":
    sizes = np.diff(image_starts)
    shares = np.repeat(1 / sizes, sizes), np.arange(sizes.sum()), image_starts
    return (scipy.sparse.csr_array(shares) @ captions).astype(np.float32)


class Phrases:
    """Captions as vectors over a list of phrases."""

    def __init__(self, listed: PhraseList, images: int, vocabulary: Vocabulary) -> None:
        self.listed, self._vocabulary = listed, list(vocabulary.words)
        self._rarity = np.append(listed.rarity, np.log(images))  # the last is for all others

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        """The phrases' keys in order, and their columns."""
        rows = self.listed.words.tolist()
        spelled = [" ".join(self._vocabulary[n] for n in row if n >= 0) for row in rows]
        phrase_keys = keys.word_keys(spelled)
        order = np.argsort(phrase_keys)
        return phrase_keys[order], np.append(order, -1)

    def of_images(self, captions: Captions) -> "scipy.sparse.csr_array":
        """The mean over each image's captions."""
        weights, *places = self._vectors(captions.words, captions.caption_starts)
        shape = len(captions.caption_starts) - 1, len(self.listed.words)
        vectors = scipy.sparse.csr_array((weights, places), shape)
        return mean_by_image(vectors, captions.image_starts)

    def agreement(
        self, words: Int[np.ndarray, "images captions length"], expected: Expected
    ) -> Float[np.ndarray, "images captions"]:
        """Each caption's CIDEr against its image's row of `expected`. Special words are no part.

        A phrase counts once, however often it is repeated.
        """
        images, count, _ = words.shape
        real = words > UNKNOWN
        starts = np.concatenate([[0], real.sum(axis=2).cumsum()])
        weights, owners, columns = self._vectors(words[real], starts, once=True)
        products = weights * expected[owners // count, columns] if len(weights) else []
        sums = np.bincount(owners, products, images * count)
        return sums.reshape(images, count) * SCALE / ORDERS

    def _vectors(
        self, words: np.ndarray, starts: np.ndarray, once: bool = False
    ) -> list[np.ndarray]:
        """Weights, with the caption and the phrase of each.

        Each order has unit length, before unlisted phrases are left out.
        """
        count, parts = len(starts) - 1, []
        sorted_keys, column_of = self._index
        for bags in Corpus(self._vocabulary, words, starts).bags:
            owners = np.repeat(np.arange(count), np.diff(bags.starts))
            columns = column_of[keys.find(sorted_keys, bags.keys)][bags.ngrams]
            weights = bags.counts * self._rarity[columns]
            weights /= np.sqrt(np.bincount(owners, weights**2, count)).clip(1e-9)[owners]
            weights /= bags.counts if once else 1
            parts.append([each[columns >= 0] for each in (weights, owners, columns)])
        return list(map(np.concatenate, zip(*parts, strict=True)))
