"""What both kinds of index do with the phrases that they expect of an image's captions.

Guidance adds a bonus when a caption writes such a phrase. Consensus then ranks the finished
captions by their agreement with those phrases (Devlin et al., 2015).
"""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import scipy
from jaxtyping import Float, Float32, Int

from data_tools.io.tensor_files import Tensors
from data_tools.text.vocabulary import NO_WORD, TokenConfig, Vocabulary
from simnet.config.decoding import GuidanceConfig, SearchConfig
from simnet.models.tokenizers import Tokenizer
from simnet.parts.arrays import largest, namespace
from simnet.parts.candidates import Candidates, word_numbers
from simnet.parts.roles import (
    CaptionScores,
    Evidence,
    Guidance,
    Guide,
    Images,
    InputSource,
    Reranker,
    Similarity,
    TrainingSet,
    Vectors,
)
from simnet.retrieval.neighbours import embed
from simnet.retrieval.phrases import Captions, Expected, PhraseList, Phrases
from simnet.retrieval.synonyms import find_synonyms

USUAL_NEIGHBOURS = 128
# These were chosen on Flickr8k's validation images.
_HINTS = 256
_SHRINKAGE, _RARE_SHARE = 0.3, 0.002  # keep the prior mild for common words, and for rare ones
_TOPIC_SCALE, _LOOK_SCALE = 3.0, 0.53  # a typical image's similarity with itself is then 1


class PhrasePredictor(Guide, Reranker, Evidence, InputSource, Similarity):
    """It has a vocabulary of its own, and so can serve a decoder with any tokens."""

    IS_INHERITED = False
    SEARCH_SETTINGS = tuple(vars(GuidanceConfig()))
    SEARCH_WEIGHTS = ("guidance", "consensus")
    RERANKING_WEIGHT = "consensus"

    def __init__(self, config: Mapping[str, Any], arrays: Tensors) -> None:
        super().__init__(config, arrays)
        self.text = TokenConfig(config["tokens"], tokenizer_version=config["tokenizer_version"])
        self.vocabulary = Vocabulary(tuple(config["vocabulary"]))
        listed = self._group("phrases", PhraseList)
        self.phrases = Phrases(listed, int(arrays["images"]), self.vocabulary)
        self._latest: tuple[Any, int, Expected] = None, 0, np.empty(0)

    @abstractmethod
    def predict_phrases(self, vectors: Vectors, neighbours: int) -> Expected: ...

    @abstractmethod
    def predict_topics(self, vectors: Vectors) -> Float32[np.ndarray, "images topics"]:
        """Rows whose products are those of the images' expected phrase vectors."""

    def guide(self, images: Images, tokenizer: Tokenizer, search: SearchConfig) -> Guidance | None:
        from simnet.retrieval.guidance import PhraseRule  # it loads JAX

        # `start` is never written, so it can stand for a word that the decoder lacks.
        known = (tokenizer.id_of(word) for word in self.vocabulary.words)
        ids = np.array([tokenizer.start if each is None else each for each in known], np.int32)
        has_phrases = len(self.phrases.listed.words) > 0
        if not (search.guidance and has_phrases and (ids != tokenizer.start).any()):
            return None
        words, bonus = self._hints(self._expected(images, search.neighbours), search.guidance)
        hints = namespace(words).asarray(np.append(ids, np.int32(NO_WORD)))[words], bonus
        synonyms = self._synonyms(ids, tokenizer) if search.repetition_penalty else None
        return Guidance(
            PhraseRule(tokenizer.max_length, search.repetition_penalty), hints, synonyms
        )

    def rerank(self, images: Images, captions: Candidates, search: SearchConfig) -> CaptionScores:
        return search.consensus * self._agreement(images, captions, search.neighbours)

    def evidence(self, images: Images, captions: Candidates) -> CaptionScores:
        agreement = self._agreement(images, captions, USUAL_NEIGHBOURS)
        return namespace(images.vectors).log(agreement.clip(0) + 0.1)

    def embed(self, vectors: Vectors) -> Float32[np.ndarray, "images _"]:
        """The expected topics, and the embedding that chose them.

        Two images' captions agree as far as their expected topics do, and further if the images
        are so alike that both depart from those in the same way.
        """
        topics, look = self.predict_topics(vectors), self.look(vectors)
        return np.hstack([topics * _TOPIC_SCALE, look * _LOOK_SCALE])

    def look(self, vectors: Vectors) -> Vectors:
        """The embedding in which neighbours are near."""
        return embed(vectors, self._floats["mean"], self._floats.get("projection"))

    def _agreement(self, images: Images, captions: Candidates, neighbours: int) -> CaptionScores:
        """The CIDEr that each caption can expect."""
        words = word_numbers(captions, self.text, self.vocabulary.numbers, len(self.vocabulary))
        return self.phrases.agreement(words, self._expected(images, neighbours))

    def _expected(self, images: Images, neighbours: int) -> Expected:
        """A search asks several times about the same images, so the latest answer is kept."""
        latest = self._latest
        if latest[0] is not images or latest[1] != neighbours:
            latest = images, neighbours, self.predict_phrases(images.vectors, neighbours)
            self._latest = latest
        return latest[2]

    def _hints(
        self, expected: Any, guidance: float
    ) -> tuple[Int[np.ndarray, "images hints 4"], Float[np.ndarray, "images hints"]]:
        """For each image, the phrases with the highest bonus. `expected` may be sparse."""
        listed = self.phrases.listed
        if not hasattr(expected, "indptr"):
            xp, gains = namespace(expected), guidance * expected * listed.weight[None, :]
            best = largest(gains, _HINTS)
            return xp.asarray(listed.words)[best], xp.take_along_axis(gains, best, axis=1)
        words = np.zeros((expected.shape[0], _HINTS, listed.words.shape[1]), np.int32)
        bonus = np.zeros(words.shape[:2], np.float32)
        for image in range(len(words)):
            own = slice(*expected.indptr[image : image + 2])
            columns = expected.indices[own]
            gains = guidance * expected.data[own] * listed.weight[columns]
            (best,) = largest(gains[None], _HINTS)
            words[image, : len(best)] = listed.words[columns[best]]
            bonus[image, : len(best)] = gains[best]
        return words, bonus

    def _synonyms(
        self, ids: Int[np.ndarray, " words"], tokenizer: Tokenizer
    ) -> Int[np.ndarray, "vocabulary+1 synonyms"]:
        own = self.arrays["synonyms"]
        table = np.full((tokenizer.size + 1, own.shape[1]), tokenizer.start, np.int32)
        table[ids[: len(own)]] = ids[own]
        table[tokenizer.start] = tokenizer.start
        return table

    def _group(self, prefix: str, kind: Any) -> Any:
        return kind(*(self._floats[f"{prefix}.{name}"] for name in kind._fields))

    @cached_property
    def _floats(self) -> Tensors:
        """The large arrays are stored as float16."""
        return {n: a.astype("f4") if a.dtype == "f2" else a for n, a in self.arrays.items()}


def describe_text(
    training: TrainingSet, fewest_images: int, most_phrases: int | None = None
) -> tuple[dict[str, Any], Tensors, Captions, "scipy.sparse.csr_array"]:
    """The config and arrays that every index has, the captions, and each image's phrase vector."""
    text, words = training.text, training.captions.words
    phrases, captions = Phrases.fit(words, text.min_count, fewest_images, most_phrases)
    arrays = {f"phrases.{name}": part for name, part in phrases.listed._asdict().items()}
    arrays["synonyms"] = find_synonyms(captions, Vocabulary(tuple(phrases.vocabulary)))
    arrays["images"] = np.array(len(words))
    arrays["mean"] = training.vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
    config = {
        "tokens": text.tokens,
        "tokenizer_version": text.tokenizer_version,
        "vocabulary": phrases.vocabulary,
    }
    return config, arrays, captions, phrases.of_images(captions)


def word_prior(
    shares: Float[np.ndarray, "images words"], usual: Float[np.ndarray, " words"]
) -> Float[np.ndarray, "images words"]:
    """The log of each word's expected share of an image's captions, over its usual share."""
    floor = _SHRINKAGE * usual[None, :] + _RARE_SHARE
    return namespace(shares).log((shares.clip(0) + floor) / (usual[None, :] + floor))
