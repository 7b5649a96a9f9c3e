"""The index that holds the training images' embeddings and captions, and finds neighbours."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy  # its parts load on first use, and a distilled index needs none
from jaxtyping import Float, Float32, Int

from simnet.config.commands import FinetuneConfig
from simnet.parts.roles import Part, TrainingSet, Vectors
from simnet.retrieval.distilled import DistilledIndex, KnownImages
from simnet.retrieval.neighbours import (
    Kernel,
    Neighbours,
    Regression,
    embed,
    find_neighbours,
    find_topics,
)
from simnet.retrieval.phrases import Captions, Expected, word_shares
from simnet.retrieval.predictor import USUAL_NEIGHBOURS, PhrasePredictor, describe_text, word_prior

# These were chosen on Flickr8k's validation images.
_KERNELS = {"learned": Kernel(2.5, 2.0), "cos": Kernel(2.0, 1.2)}
_DECODER_TOPICS = 256
_SAME_IMAGE = 0.99  # a cosine that another machine's rounding stays above


class NeighbourIndex(PhrasePredictor):
    KIND = "index"

    @classmethod
    def fit(cls, training: TrainingSet, method: str, for_decoder: bool = False) -> "NeighbourIndex":
        """`method` is learned or cos. `for_decoder` adds what a decoder needs to train on it."""
        config, arrays, captions, phrase_vectors = describe_text(training, fewest_images=2)
        arrays |= {f"captions.{name}": part for name, part in captions._asdict().items()}
        arrays["kernel"], projection = np.array(_KERNELS[method], np.float32), None
        if method == "learned":
            topics = find_topics(phrase_vectors)
            regression = Regression(training.vectors, arrays["mean"], topics)
            arrays["projection"] = regression.projection().astype(np.float16)
            arrays["topics"] = topics[:, :_DECODER_TOPICS].astype(np.float16)
            projection = arrays["projection"].astype(np.float32)
        if for_decoder:
            own = regression.held_out_neighbours(USUAL_NEIGHBOURS, _KERNELS[method])
            arrays |= {"held_out.images": own.images, "held_out.weights": own.weights.astype("f2")}
        arrays["keys"] = embed(training.vectors, arrays["mean"], projection).astype(np.float16)
        return cls(config, arrays | ({} if training.ids is None else {"ids": training.ids}))

    @classmethod
    def requested(cls, config: FinetuneConfig, training: TrainingSet) -> dict[str, Part]:
        return {"index": cls.fit(training, config.index)} if config.index in _KERNELS else {}

    def settings(self) -> dict[str, Any]:
        return {"index": "learned" if "projection" in self.arrays else "cos"}

    def shareable(self, is_read_by_decoder: bool) -> DistilledIndex:
        known = KnownImages(self._floats["keys"], self._phrase_vectors)
        if is_read_by_decoder:
            known = known._replace(topics=self._topics, word_shares=self._word_shares[0])
        return DistilledIndex.from_neighbours(self, known)

    def neighbours(self, vectors: Vectors, count: int, skip_copies: bool = False) -> Neighbours:
        kernel = Kernel(*self.arrays["kernel"].tolist()) if "kernel" in self.arrays else None
        return find_neighbours(self.look(vectors), self._floats["keys"], count, kernel, skip_copies)

    def predict_phrases(self, vectors: Vectors, neighbours: int) -> Expected:
        return self.neighbours(vectors, neighbours).mean(self._phrase_vectors).sorted_indices()

    def predict_topics(self, vectors: Vectors) -> Float32[np.ndarray, "images topics"]:
        return self.neighbours(vectors, USUAL_NEIGHBOURS).mean(self._topics)

    def nearest_images(self, vector: Float[np.ndarray, " width"], count: int) -> list[int]:
        nearest = np.argsort(-(self._floats["keys"] @ self.look(vector[None])[0]))[:count]
        return self.arrays["ids"][nearest].tolist() if "ids" in self.arrays else []

    @property
    def input_widths(self) -> tuple[int, int]:
        return self._topics.shape[1], len(self.vocabulary)

    def describe(self, vectors: Vectors) -> Float32[np.ndarray, "images topics+words"]:
        return self.describe_neighbours(self.neighbours(vectors, USUAL_NEIGHBOURS))

    def describe_neighbours(self, found: Neighbours) -> Float32[np.ndarray, "images topics+words"]:
        shares, usual = self._word_shares
        prior = word_prior(found.mean(shares).toarray(), usual)
        return np.hstack([found.mean(self._topics), prior], dtype=np.float32)

    def describe_training(self, vectors: Vectors) -> "_TrainingInputs":
        return _TrainingInputs(self, self.training_neighbours(vectors))

    def training_neighbours(self, vectors: Vectors) -> Neighbours:
        """For images that a decoder is trained on. None has itself or a copy among them."""
        keys = self._floats["keys"]
        if len(vectors) == len(keys) and np.vecdot(self.look(vectors), keys).min() > _SAME_IMAGE:
            return self._group("held_out", Neighbours)
        return self.neighbours(vectors, USUAL_NEIGHBOURS, skip_copies=True)

    @cached_property
    def _phrase_vectors(self) -> "scipy.sparse.csr_array":
        return self.phrases.of_images(self._group("captions", Captions))

    @cached_property
    def _topics(self) -> Float32[np.ndarray, "images topics"]:
        if "topics" in self.arrays:
            return self._floats["topics"]
        return find_topics(self._phrase_vectors)[:, :_DECODER_TOPICS]

    @cached_property
    def _word_shares(self) -> tuple["scipy.sparse.csr_array", Float[np.ndarray, " words"]]:
        """The share of each image's captions that use each word, and its mean over the images."""
        shares = word_shares(self._group("captions", Captions), len(self.vocabulary))
        return shares, shares.mean(axis=0)


class _TrainingInputs:
    """The decoder's input for training images. It is wide, so it is made batch by batch."""

    def __init__(self, index: NeighbourIndex, neighbours: Neighbours) -> None:
        self._index, self._neighbours = index, neighbours

    def __getitem__(self, numbers: Int[np.ndarray, "*n"]) -> Float32[np.ndarray, "*n width"]:
        chosen = Neighbours(*(part[numbers.ravel()] for part in self._neighbours))
        return self._index.describe_neighbours(chosen).reshape(*numbers.shape, -1)
