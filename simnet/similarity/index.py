"""What a model keeps of its training images, to predict what a new image's captions say.

Guided search, the decoder's input and `similar` all take their notion of similarity from here.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import scipy  # its parts load on first use, and a distilled index needs none
from jaxtyping import Float, Float32, Int

from data_tools.io.tensor_files import Tensors
from data_tools.text.vocabulary import UNKNOWN, Vocabulary
from simnet.similarity.neighbours import (
    FeatureRows,
    Kernel,
    Neighbours,
    Regression,
    embed,
    find_neighbours,
    find_topics,
)
from simnet.similarity.phrases import (
    Captions,
    Expected,
    PhraseList,
    Phrases,
    list_phrases,
    mean_by_image,
)
from simnet.similarity.rivals import find_rivals

ImageTokens = Sequence[Sequence[Sequence[str]]]
"""Each image's captions."""

# These were chosen on Flickr8k's validation images.
_KERNELS = {"learned": Kernel(2.5, 2.0), "cos": Kernel(2.0, 1.2)}
_VERSION_1_KERNEL = Kernel(2.0, 1.2)
_DECODER_NEIGHBOURS, _DECODER_TOPICS = 128, 256
_SHRINKAGE, _RARE_SHARE = 0.3, 0.002  # keep the prior mild for common words, and for rare ones
_SAME_IMAGE = 0.99  # a cosine that another machine's rounding stays above
_TOPIC_SCALE, _LOOK_SCALE = 3.0, 0.53  # a typical image's similarity with itself is then 1

MOST_PHRASES, _TOPICS = 12_000, 256  # 6 MB, when distilled
_RIDGE = 1.0
_PHOTOGRAPH_WEIGHT = 8  # beside a line of text, whose vector only stands in for a photograph's


def build_index(
    features: FeatureRows,
    captions: ImageTokens,
    vocabulary: Vocabulary,
    kind: Literal["learned", "cos", "distilled"],
    for_decoder: bool = False,
    text_lines: int = 0,
) -> Tensors:
    """The arrays that `NeighbourIndex` opens. Give it the training split alone.

    `for_decoder` adds what a decoder needs to be trained on its neighbours' words.
    The last `text_lines` rows are captions without photographs.
    """
    text = as_captions(captions, vocabulary)
    listed = list_phrases(text, vocabulary)
    if kind == "distilled":
        listed = PhraseList(*(part[:MOST_PHRASES] for part in listed))
    vectors = Phrases(listed, len(captions), vocabulary).of_images(text)

    tensors = {f"phrases.{name}": part for name, part in listed._asdict().items()}
    tensors["rivals"] = find_rivals(text, vocabulary)
    tensors["images"] = np.array(len(captions))
    tensors["mean"] = mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    if kind == "distilled":
        weights = np.ones(len(captions), np.float32)
        if text_lines:
            weights[:-text_lines] = _PHOTOGRAPH_WEIGHT
        return tensors | distil(embed(features, mean, None), vectors, weights)
    tensors |= {f"captions.{name}": part for name, part in text._asdict().items()}
    tensors["kernel"], projection = np.array(_KERNELS[kind], np.float32), None
    if kind == "learned":
        regression = Regression(features, mean, topics := find_topics(vectors))
        tensors["projection"] = regression.projection().astype(np.float16)
        tensors["topics"] = topics[:, :_DECODER_TOPICS].astype(np.float16)
        projection = tensors["projection"].astype(np.float32)
        if for_decoder:
            own = regression.held_out_neighbours(_DECODER_NEIGHBOURS, _KERNELS[kind])
            tensors |= {"held_out.images": own.images, "held_out.weights": own.weights.astype("f2")}
    return tensors | {"keys": embed(features, mean, projection).astype(np.float16)}


def as_captions(captions: ImageTokens, vocabulary: Vocabulary) -> Captions:
    rows = [caption for image in captions for caption in image]
    targets = vocabulary.encode(rows, max(map(len, rows)))
    starts = (np.cumsum([0, *map(len, each)]) for each in (rows, captions))
    return Captions(targets[targets >= UNKNOWN], *starts)


class NeighbourIndex:
    def __init__(self, tensors: Mapping[str, np.ndarray], vocabulary: Vocabulary) -> None:
        self._tensors = {n: a.astype("f4") if a.dtype == "f2" else a for n, a in tensors.items()}
        self._vocabulary = vocabulary
        self.phrases = Phrases(
            self._group("phrases", PhraseList), int(tensors["images"]), vocabulary
        )
        # Format version 1 stored no kernel, and gave neighbours by cos equal weights.
        self._kernel = _VERSION_1_KERNEL if "projection" in tensors else None
        if "kernel" in tensors:
            self._kernel = Kernel(*tensors["kernel"].tolist())

    @cached_property
    def rivals(self) -> Int[np.ndarray, "vocabulary rivals"]:
        """In an older index, and for words that a model learned later, there are none."""
        stored = self._tensors.get("rivals", np.full((1, 1), UNKNOWN, np.int32))
        newer = (0, len(self._vocabulary) - len(stored))
        return np.pad(stored, (newer, (0, 0)), constant_values=UNKNOWN)

    def agreement(
        self, features: FeatureRows, words: Int[np.ndarray, "images captions length"]
    ) -> Float[np.ndarray, "images captions"]:
        """The CIDEr that each caption can expect."""
        return self.phrases.agreement(words, self.expect(features, _DECODER_NEIGHBOURS))

    def neighbours(
        self, features: FeatureRows, count: int, skip_copies: bool = False
    ) -> Neighbours:
        keys = self._tensors["keys"]
        return find_neighbours(self._embed(features), keys, count, self._kernel, skip_copies)

    def nearest_captions(self, features: FeatureRows, count: int) -> list[list[list[str]]]:
        """The known words of the training images nearest to one. A distilled index has none."""
        if "keys" not in self._tensors:
            return []
        words, caption_starts, image_starts = self._group("captions", Captions)
        nearest = np.argsort(-(self._tensors["keys"] @ self._embed(features)[0]))[:count]
        return [
            [
                [self._vocabulary.words[n] for n in words[start:stop] if n > UNKNOWN]
                for start, stop in pairwise(caption_starts[first : last + 1])
            ]
            for first, last in zip(image_starts[nearest], image_starts[nearest + 1], strict=True)
        ]

    def expect(self, features: FeatureRows, count: int) -> Expected:
        """For each image, the phrase vector that its `count` neighbours' captions predict."""
        tensors = self._tensors
        if "keys" in tensors:
            return self.neighbours(features, count).mean(self._phrase_vectors).sorted_indices()
        predicted = self._embed(features) @ tensors["to_topics"] @ tensors["to_phrases"]
        return (predicted + tensors["bias"]).clip(0)

    def embed(self, features: FeatureRows) -> Float32[np.ndarray, "images embedding"]:
        """Vectors whose products predict ψ: the expected topics, and the look that chose them.

        Two images' captions agree as far as their expected topics do, and further if the images
        are so alike that both depart from those in the same way.
        """
        tensors, look = self._tensors, self._embed(features)
        if "keys" in tensors:
            neighbours = find_neighbours(look, tensors["keys"], _DECODER_NEIGHBOURS, self._kernel)
            topics = self.topics_of(neighbours)
        else:
            basis = np.linalg.qr(np.vstack([tensors["to_phrases"], tensors["bias"]]).T).R
            topics = (
                np.hstack([look @ tensors["to_topics"], np.ones((len(look), 1), "f4")]) @ basis.T
            )
        return np.hstack([topics * _TOPIC_SCALE, look * _LOOK_SCALE])

    def decoder_input(
        self, features: FeatureRows
    ) -> Float32[np.ndarray, "images topics+vocabulary"]:
        return self.describe(self.neighbours(features, _DECODER_NEIGHBOURS))

    def describe(self, neighbours: Neighbours) -> Float32[np.ndarray, "images topics+vocabulary"]:
        """The neighbours' topics, and the log of each word's share among them over its usual."""
        shares, usual = self._word_shares
        expected = neighbours.mean(shares).toarray().clip(0)
        ratio = (expected + _SHRINKAGE * usual + _RARE_SHARE) / (
            (1 + _SHRINKAGE) * usual + _RARE_SHARE
        )
        return np.hstack([self.topics_of(neighbours), np.log(ratio)], dtype=np.float32)

    def topics_of(self, neighbours: Neighbours) -> Float32[np.ndarray, "images topics"]:
        return neighbours.mean(self._topics)

    def training_neighbours(self, features: FeatureRows) -> Neighbours:
        """For images that a decoder is trained on. None has itself or a copy among them."""
        keys = self._tensors["keys"]
        if (
            len(features) == len(keys)
            and np.vecdot(self._embed(features), keys).min() > _SAME_IMAGE
        ):
            return self._group("held_out", Neighbours)
        return self.neighbours(features, _DECODER_NEIGHBOURS, skip_copies=True)

    def _embed(self, features: FeatureRows) -> FeatureRows:
        return embed(features, self._tensors["mean"], self._tensors.get("projection"))

    def _group(self, prefix: str, kind: Any) -> Any:
        return kind(*(self._tensors[f"{prefix}.{name}"] for name in kind._fields))

    @cached_property
    def _phrase_vectors(self) -> "scipy.sparse.csr_array":
        return self.phrases.of_images(self._group("captions", Captions))

    @cached_property
    def _topics(self) -> FeatureRows:
        if "topics" in self._tensors:
            return self._tensors["topics"]
        return find_topics(self._phrase_vectors)[:, :_DECODER_TOPICS]

    @cached_property
    def _word_shares(self) -> tuple["scipy.sparse.csr_array", Float[np.ndarray, "1 vocabulary"]]:
        """The share of each image's captions that use each word, and its mean over the images."""
        words, caption_starts, image_starts = self._group("captions", Captions)
        shape = len(caption_starts) - 1, len(self._vocabulary)
        uses = scipy.sparse.csr_array(
            (np.ones(len(words), "f4"), words, caption_starts), shape, copy=True
        )
        uses.sum_duplicates()
        shares = mean_by_image(uses.minimum(1), image_starts)
        return shares, shares.mean(axis=0)[None, :]


class TrainingInputs:
    """The decoder's input for training images. It is wide, so it is made batch by batch."""

    def __init__(self, index: NeighbourIndex, neighbours: Neighbours) -> None:
        self._index, self._neighbours = index, neighbours

    def __getitem__(self, numbers: Int[np.ndarray, "*n"]) -> Float32[np.ndarray, "*n width"]:
        chosen = Neighbours(*(part[numbers.ravel()] for part in self._neighbours))
        return self._index.describe(chosen).reshape(*numbers.shape, -1)


def distil(
    features: Float[np.ndarray, "images width"],
    phrases: "scipy.sparse.csr_array",
    weights: Float[np.ndarray, " images"],
) -> dict[str, np.ndarray]:
    """Ridge regression of reduced rank: features @ to_topics @ to_phrases + bias ≈ phrases."""
    centre, usual = (weights @ each / weights.sum() for each in (features, phrases))
    features = features - centre[None, :]
    weighted, ridge = features * weights[:, None], _RIDGE * np.eye(len(centre), dtype=np.float32)
    whitening = np.linalg.inv(np.linalg.cholesky(features.T @ weighted + ridge))
    whitened = whitening @ (phrases.T @ weighted).T
    topics = np.linalg.eigh(whitened @ whitened.T)[1][:, -_TOPICS:]
    to_topics, to_phrases = whitening.T @ topics, topics.T @ whitened
    return {
        "to_topics": to_topics.astype(np.float16),
        "to_phrases": to_phrases.astype(np.float16),
        "bias": (usual - centre @ to_topics @ to_phrases).astype(np.float32),
    }
