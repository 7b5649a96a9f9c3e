"""Each training image's captions as one vector of phrases, weighted as CIDEr weighs them.

The product of two such vectors is CIDEr between their captions, without its clipping and its
penalty on length. Being linear, it can be averaged over images before any caption is written.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy
from jaxtyping import Float, Int

from data_tools.metrics import keys
from data_tools.metrics.corpus import ORDERS, Corpus
from data_tools.metrics.frequencies import SCALE, count_frequencies, rarities
from data_tools.text.vocabulary import NO_WORD, UNKNOWN, Vocabulary
from simnet.config.decoding import MAX_BEAM_SIZE
from simnet.parts.arrays import in_blocks, namespace

_MOST_PAIRS = 2**20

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

    def of_captions(
        self, words: Int[Any, "captions length"]
    ) -> tuple[Int[Any, "captions places"], Float[Any, "captions places"]]:
        """The column and the weight of the phrase that ends at each word, for each order.

        These captions are to be scored, so a phrase counts once, however often it comes. The
        column is -1 and the weight 0 where there is no listed phrase.
        """
        xp, length = namespace(words), words.shape[1]
        padded = xp.pad(words, ((0, 0), (ORDERS - 1, 0)), constant_values=NO_WORD)
        windows = xp.stack([padded[:, n : n + length] for n in range(ORDERS)], axis=2)
        is_inside = np.tri(ORDERS, dtype=bool)[None, :, None, ::-1]
        phrases = xp.where(is_inside, windows[:, None], NO_WORD)
        is_whole = ((phrases != NO_WORD) == is_inside).all(axis=3)
        is_same = (phrases[:, :, :, None] == phrases[:, :, None]).all(axis=4)
        is_same &= is_whole[:, :, None]
        columns = self._columns(phrases)
        rarity = xp.asarray(self._rarity, "f4")[columns] * is_whole
        norms = xp.sqrt((is_same.sum(axis=3, dtype="f4") * rarity**2).sum(axis=2, keepdims=True))
        is_repeat = (is_same & np.tri(length, k=-1, dtype=bool)[None, None]).any(axis=3)
        counts = is_whole & ~is_repeat & (columns >= 0)
        found = xp.where(counts, columns, -1), rarity * counts / norms.clip(1e-9)
        return found[0].reshape(len(words), -1), found[1].reshape(len(words), -1)

    def agreement(
        self, words: Int[Any, "images captions length"], expected: Expected
    ) -> Float[Any, "images captions"]:
        """Each caption's CIDEr against its image's row of `expected`."""
        images, count, length = words.shape

        def of_some(rows: Any) -> Any:
            columns, weights = self.of_captions(rows[:, 1:])
            shares = expected[rows[:, 0].repeat(columns.shape[1]), columns.clip(0).ravel()]
            return (weights * shares.reshape(weights.shape)).sum(axis=1)

        if not len(self.listed.words):
            return np.zeros((images, count), np.float32)
        owners = np.arange(images, dtype=np.int32).repeat(count)[:, None]
        rows = namespace(words).hstack([owners, words.reshape(-1, length)])
        sums = in_blocks(of_some, rows, captions_at_a_time(length))
        return sums.reshape(images, count) * SCALE / ORDERS

    def _columns(self, phrases: Int[Any, "*shape 4"]) -> Int[Any, "*shape"]:
        """By a binary search. It is -1 for a phrase that is not listed."""
        xp = namespace(phrases)
        listed, columns = map(xp.asarray, self._in_order)
        place, precedence = xp.zeros_like(phrases[..., 0]), 2 ** np.arange(ORDERS, dtype="i4")[::-1]
        for power in reversed(range(len(listed).bit_length())):
            later = xp.minimum(place + 2**power, len(listed) - 1)
            is_reached = (xp.sign(phrases - listed[later]) * precedence).sum(axis=-1) >= 0
            place = xp.where(is_reached, later, place)
        return xp.where((listed[place] == phrases).all(axis=-1), columns[place], -1)

    @cached_property
    def _in_order(self) -> tuple[np.ndarray, np.ndarray]:
        """The phrases and their columns, after an empty one, so that there is always a first."""
        words = np.pad(self.listed.words, ((1, 0), (0, 0)), constant_values=NO_WORD)
        order = np.lexsort(words.T[::-1]).astype(np.int32)
        return words[order].astype(np.int32), order - 1

    def _vectors(self, corpus: Corpus) -> list[np.ndarray]:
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
            parts.append([each[columns >= 0] for each in (weights, owners, columns)])
        return list(map(np.concatenate, zip(*parts, strict=True)))


def captions_at_a_time(length: int) -> int:
    """For `Phrases.of_captions`, which compares all pairs of a caption's phrases."""
    return max(MAX_BEAM_SIZE, _MOST_PAIRS // length**2)
