"""What a model keeps of its training images, to predict the phrases in a new image's captions."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from jaxtyping import Float
from scipy import sparse

from data_tools.io.tensor_files import Tensors
from data_tools.quadruples.clustering import unit_length
from data_tools.text.vocabulary import UNKNOWN, Vocabulary
from simnet.similarity.neighbours import kriging_weights, learn_projection, nearest
from simnet.similarity.phrases import Captions, PhraseList, Phrases, list_phrases


def build_index(
    features: Float[np.ndarray, "images width"],
    captions: Sequence[Sequence[Sequence[str]]],
    vocabulary: Vocabulary,
    kind: Literal["learned", "cos", "distilled"],
) -> Tensors:
    """The arrays that `NeighbourIndex` opens. Give it the training split alone."""
    rows = [caption for image in captions for caption in image]
    targets = vocabulary.encode(rows, max(map(len, rows)))
    starts = (np.cumsum([0, *map(len, each)]) for each in (rows, captions))
    text = Captions(targets[targets >= UNKNOWN], *starts)
    listed = list_phrases(text, vocabulary)
    if kind == "distilled":
        listed = PhraseList(*(part[:MOST_PHRASES] for part in listed))
    vectors = Phrases(listed, len(captions), vocabulary).of_images(text)

    tensors = {f"phrases.{name}": part for name, part in listed._asdict().items()}
    tensors["images"] = np.array(len(captions))
    tensors["mean"] = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    if kind == "distilled":
        return tensors | distil(_embed(features, tensors), vectors)
    if kind == "learned":
        projection = learn_projection(_embed(features, tensors), vectors)
        tensors["projection"] = (projection / np.abs(projection).max()).astype(np.float16)
    tensors["keys"] = _embed(features, tensors).astype(np.float16)
    return tensors | {f"captions.{name}": part for name, part in text._asdict().items()}


class NeighbourIndex:
    def __init__(self, tensors: Mapping[str, np.ndarray], vocabulary: Vocabulary) -> None:
        self._tensors = {n: a.astype("f4") if a.dtype == "f2" else a for n, a in tensors.items()}
        listed = PhraseList(*(tensors[f"phrases.{name}"] for name in PhraseList._fields))
        self.phrases = Phrases(listed, int(tensors["images"]), vocabulary)
        if "keys" in tensors:
            text = Captions(*(tensors[f"captions.{name}"] for name in Captions._fields))
            self._vectors = self.phrases.of_images(text)

    def expect(self, features: Float[np.ndarray, "images width"], count: int) -> sparse.csr_array:
        """For each image, the phrase vector that its `count` neighbours' captions predict."""
        tensors = self._tensors
        queries = _embed(features, tensors)
        if "keys" not in tensors:
            predicted = queries @ tensors["to_topics"] @ tensors["to_phrases"] + tensors["bias"]
            return sparse.csr_array(predicted.clip(0))

        keys = tensors["keys"]
        found = nearest(queries, keys, count)
        if "projection" in tensors:
            pairs = zip(queries, found, strict=True)
            weights = np.array([kriging_weights(query, keys[own]) for query, own in pairs])
        else:  # as Devlin et al. (2015) have it
            weights = np.full(found.shape, 1 / found.shape[1], np.float32)
        entries = weights.ravel(), found.ravel(), np.arange(len(found) + 1) * found.shape[1]
        return (sparse.csr_array(entries, (len(found), len(keys))) @ self._vectors).sorted_indices()


def _embed(features: np.ndarray, tensors: Mapping[str, np.ndarray]) -> Float[np.ndarray, "n _"]:
    centred = unit_length(features - tensors["mean"][None, :])
    if "projection" not in tensors:
        return centred
    return unit_length(centred @ tensors["projection"].astype(np.float32))


MOST_PHRASES, _TOPICS = 12_000, 256  # 6 MB
_RIDGE = 1.0


def distil(
    features: Float[np.ndarray, "images width"], phrases: sparse.csr_array
) -> dict[str, np.ndarray]:
    """Ridge regression of reduced rank: features @ to_topics @ to_phrases + bias ≈ phrases."""
    centre = features.mean(axis=0)
    features = features - centre[None, :]
    ridge = _RIDGE * np.eye(len(centre), dtype=np.float32)
    whitening = np.linalg.inv(np.linalg.cholesky(features.T @ features + ridge))
    whitened = whitening @ (phrases.T @ features).T
    topics = np.linalg.eigh(whitened @ whitened.T)[1][:, -_TOPICS:]
    to_topics, to_phrases = whitening.T @ topics, topics.T @ whitened
    return {
        "to_topics": to_topics.astype(np.float16),
        "to_phrases": to_phrases.astype(np.float16),
        "bias": (phrases.mean(axis=0) - centre @ to_topics @ to_phrases).astype(np.float32),
    }
