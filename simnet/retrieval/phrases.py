"""Each training image's captions as one vector of phrases, weighted as CIDEr weighs them.

The product of two such vectors is CIDEr between their captions, without its clipping and its
penalty on length. Being linear, it can be averaged over images before any caption is written.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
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

    @classmethod
    def of(cls, words: Sequence[Sequence[Sequence[str]]], vocabulary: Vocabulary) -> "Captions":
        rows = [caption for image in words for caption in image]
        targets = vocabulary.encode(rows, max(map(len, rows)))
        starts = (np.cumsum([0, *map(len, each)]) for each in (rows, words))
        return cls(targets[targets >= UNKNOWN], *starts)


class PhraseList(NamedTuple):
    words: Int[np.ndarray, "phrases 4"]
    """Each phrase, after `NO_WORD`s."""
    rarity: Float[np.ndarray, " phrases"]
    """log(images / images that it was written for)."""
    weight: Float[np.ndarray, " phrases"]
    """What it adds to `agreement` in a typical caption, for each unit of its expected weight."""


def list_phrases(captions: Captions, vocabulary: Vocabulary, fewest_images: int) -> PhraseList:
    """Those of one to four known words that enough images share, the commonest first."""
    corpus = Corpus(list(vocabulary.words), captions.words, captions.caption_starts)
    frequencies, parts = count_frequencies(corpus, captions.image_starts), []
    found = corpus.phrases(ORDERS), rarities(frequencies, corpus), corpus.bags
    for before, ((positions, phrase_keys), rarity, bags) in enumerate(zip(*found, strict=True)):
        first_uses = positions[np.unique(phrase_keys, return_index=True)[1]]
        words = captions.words[first_uses[:, None] + np.arange(before + 1)[None, :]]
        kept = (rarity < np.log(frequencies.images / (fewest_images - 0.5))) & (
            words != UNKNOWN
        ).all(axis=1)
        words = np.pad(words, ((0, 0), (ORDERS - 1 - before, 0)), constant_values=NO_WORD)
        typical = np.sqrt(np.square(bags.counts * rarity[bags.ngrams]).sum() / len(bags.starts[1:]))
        parts.append((words[kept], rarity[kept], rarity[kept] * SCALE / ORDERS / (typical or 1)))
    words, rarity, weight = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(rarity, kind="stable")
    return PhraseList(words[order], rarity[order].astype("f4"), weight[order].astype("f4"))


def word_shares(captions: Captions, vocabulary_size: int) -> "scipy.sparse.csr_array":
    """The share of each image's captions that use each word."""
    words, caption_starts, image_starts = captions
    entries = np.ones(len(words), np.float32), words, caption_starts
    uses = scipy.sparse.csr_array(entries, (len(caption_starts) - 1, vocabulary_size), copy=True)
    uses.sum_duplicates()
    return mean_by_image(uses.minimum(1), image_starts)


def mean_by_image(
    captions: "scipy.sparse.csr_array", image_starts: np.ndarray
) -> "scipy.sparse.csr_array":
    sizes = np.diff(image_starts)
    shares = np.repeat(1 / sizes, sizes), np.arange(sizes.sum()), image_starts
    return (scipy.sparse.csr_array(shares) @ captions).astype(np.float32)


class Phrases:
    """Captions as vectors over a list of phrases."""

    def __init__(self, listed: PhraseList, images: int, vocabulary: Vocabulary) -> None:
        self.listed, self.images, self.vocabulary = listed, images, list(vocabulary.words)
        self._rarity = np.append(listed.rarity, np.log(images))  # the last is for all others

    @classmethod
    def fit(
        cls,
        words: Sequence[Sequence[Sequence[str]]],
        min_count: int | None,
        fewest_images: int,
        most: int | None = None,
    ) -> tuple["Phrases", Captions]:
        """The commonest phrases of each image's tokenised captions, and those as numbers."""
        vocabulary = Vocabulary.build([each for image in words for each in image], min_count)
        captions = Captions.of(words, vocabulary)
        listed = list_phrases(captions, vocabulary, fewest_images)
        return cls(PhraseList(*(part[:most] for part in listed)), len(words), vocabulary), captions

    @property
    def users(self) -> Int[np.ndarray, " phrases"]:
        """How many training images use each phrase."""
        return np.rint(np.exp(self._rarity[-1] - self._rarity[:-1])).astype(int)

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        """The phrases' keys in order, and their columns."""
        rows = self.listed.words.tolist()
        spelled = [" ".join(self.vocabulary[n] for n in row if n >= 0) for row in rows]
        phrase_keys = keys.word_keys(spelled)
        order = np.argsort(phrase_keys)
        return phrase_keys[order], np.append(order, -1)

    def of_images(self, captions: Captions) -> "scipy.sparse.csr_array":
        """The mean over each image's captions."""
        weights, *places = self._vectors(Corpus(self.vocabulary, *captions[:2]))
        shape = len(captions.caption_starts) - 1, len(self.listed.words)
        vectors = scipy.sparse.csr_array((weights, places), shape)
        return mean_by_image(vectors, captions.image_starts)

    def of_captions(self, captions: Sequence[Sequence[str]]) -> "scipy.sparse.csr_array":
        """For captions that are to be scored: a phrase counts once, however often it comes."""
        # `Corpus.index` would drop the token for a space, which the listed phrases have.
        numbers = {word: n for n, word in enumerate(dict.fromkeys(chain(*captions)))}
        words = np.array([numbers[word] for word in chain(*captions)], np.int32)
        corpus = Corpus(list(numbers), words, np.cumsum([0, *map(len, captions)]))
        weights, *places = self._vectors(corpus, once=True)
        return scipy.sparse.csr_array((weights, places), (len(captions), len(self.listed.words)))

    def agreement(
        self, captions: Sequence[Sequence[str]], expected: Expected
    ) -> Float[np.ndarray, "images captions"]:
        """Each caption's CIDEr against its image's row of `expected`.

        Each image has equally many captions, in consecutive places.
        """
        images, count = expected.shape[0], len(captions) // expected.shape[0]
        entries = self.of_captions(captions).tocoo()
        weights, (owners, columns) = entries.data, entries.coords
        products = weights * expected[owners // count, columns] if len(weights) else []
        sums = np.bincount(owners, products, images * count)
        return sums.reshape(images, count) * SCALE / ORDERS

    def _vectors(self, corpus: Corpus, once: bool = False) -> list[np.ndarray]:
        """Weights, with the caption and the phrase of each.

        Each order has unit length, before unlisted phrases are left out.
        """
        count, parts = len(corpus.starts) - 1, []
        sorted_keys, column_of = self._index
        for bags in corpus.bags:
            owners = np.repeat(np.arange(count), np.diff(bags.starts))
            columns = column_of[keys.find(sorted_keys, bags.keys)][bags.ngrams]
            weights = bags.counts * self._rarity[columns]
            weights /= np.sqrt(np.bincount(owners, weights**2, count)).clip(1e-9)[owners]
            weights /= bags.counts if once else 1
            parts.append([each[columns >= 0] for each in (weights, owners, columns)])
        return list(map(np.concatenate, zip(*parts, strict=True)))
