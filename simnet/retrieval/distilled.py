"""The index that may be shared: a regression from an image to its phrases, and no caption.

It knows only phrases that at least five training images use, and holds no image's own vector.
"""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy
from jaxtyping import Bool, Float, Float32

from data_tools.io.tensor_files import Tensors
from data_tools.text.vocabulary import NO_WORD, SPECIAL_WORDS, UNKNOWN
from simnet.config.commands import FinetuneConfig
from simnet.parts.arrays import namespace
from simnet.parts.prototypes import Prototypes
from simnet.parts.roles import FEWEST_IMAGES_TO_SHARE, Part, TrainingSet, Vectors
from simnet.retrieval.neighbours import embed
from simnet.retrieval.phrases import Expected
from simnet.retrieval.predictor import PhrasePredictor, describe_text, word_prior

MOST_PHRASES, _TOPICS = 12_000, 256  # 6 MB
FEWEST_LINES_TO_GROUP = 1000
"""With as many lines of text, a `TextIndex` takes its place."""
# These were chosen on Flickr8k's validation images.
_RIDGE = 1.0
_PHOTOGRAPH_WEIGHT = 8  # beside a line of text, whose vector only stands in for a photograph's
_PROTOTYPES, _SHARPNESS, _KERNEL_RIDGE = 1024, 2.5, 2.0


class KnownImages(NamedTuple):
    """What an index of neighbours knows of each training image."""

    keys: Vectors
    phrases: "scipy.sparse.csr_array"
    topics: Vectors | None = None
    word_shares: "scipy.sparse.csr_array | None" = None


class DistilledIndex(PhrasePredictor):
    KIND, IS_TRACEABLE = "distilled index", True
    SEARCH_SETTINGS = tuple(n for n in PhrasePredictor.SEARCH_SETTINGS if n != "neighbours")

    @classmethod
    def fit(cls, training: TrainingSet) -> "DistilledIndex":
        """A linear map from the features."""
        config, arrays, _, phrases = describe_text(training, FEWEST_IMAGES_TO_SHARE, MOST_PHRASES)
        inputs = embed(training.vectors, arrays["mean"], None)
        arrays |= linear_map(inputs, phrases, training.text_lines, _PHOTOGRAPH_WEIGHT)
        return cls(config, arrays).shareable(is_read_by_decoder=False)

    @classmethod
    def from_neighbours(cls, index: PhrasePredictor, known: KnownImages) -> "DistilledIndex":
        """Kernel ridge regression, in which prototypes stand in for the images (Nyström)."""
        kept = np.flatnonzero(index.phrases.users >= FEWEST_IMAGES_TO_SHARE)[:MOST_PHRASES]
        arrays = {f"phrases.{n}": a[kept] for n, a in index.phrases.listed._asdict().items()}
        unchanged = index.arrays.keys() & {"images", "mean", "projection", "synonyms"}
        arrays |= {name: index.arrays[name] for name in sorted(unchanged)}
        targets = {"phrases": known.phrases[:, kept]}
        if known.word_shares is not None:
            is_common = (known.word_shares > 0).sum(axis=0) >= FEWEST_IMAGES_TO_SHARE
            shares = (known.word_shares * is_common[None, :]).tocsr()
            targets |= {"input": known.topics, "shares": shares}
            arrays["usual_shares"] = shares.mean(axis=0).astype(np.float32)

        prototypes = Prototypes.fit(known.keys, _PROTOTYPES).directions
        arrays["prototypes"] = prototypes.astype(np.float16)
        strengths, axes = np.linalg.eigh(_curved_kernel(prototypes, prototypes))
        # The kernel's linear term is exact, and the prototypes approximate the rest of it.
        linear = np.sqrt(_SHARPNESS * np.exp(-_SHARPNESS)) * np.eye(known.keys.shape[1])
        whitening = scipy.linalg.block_diag(linear, axes / np.sqrt(strengths.clip(1e-3)))
        inputs = _with_kernel(known.keys, prototypes) @ whitening.astype(np.float32)
        weights = np.ones(len(inputs), np.float32)
        arrays |= reduced_rank_regression(inputs, targets, weights, _KERNEL_RIDGE)
        arrays["to_topics"] = (whitening @ arrays["to_topics"]).astype(np.float32)
        return cls(index.config, arrays).shareable(is_read_by_decoder=False)

    @classmethod
    def requested(cls, config: FinetuneConfig, training: TrainingSet) -> dict[str, Part]:
        is_due = config.index == "distilled" and training.text_lines < FEWEST_LINES_TO_GROUP
        return {"index": cls.fit(training)} if is_due else {}

    def settings(self) -> dict[str, Any]:
        return {"index": "distilled"}

    def shareable(self, is_read_by_decoder: bool) -> "DistilledIndex":
        """Without rare phrases, and without the words that only those use."""
        kept, arrays = self.phrases.users >= FEWEST_IMAGES_TO_SHARE, dict(self.arrays)
        for name in ("phrases.words", "phrases.rarity", "phrases.weight", "phrases_bias"):
            arrays[name] = arrays[name][kept]
        arrays["to_phrases"] = arrays["to_phrases"][:, kept]
        return DistilledIndex(self.config, arrays).without_unused_words()

    def without_unused_words(self) -> Self:
        arrays = dict(self.arrays)
        is_used = _used_words(arrays["phrases.words"], len(self.vocabulary))
        synonyms = arrays["synonyms"]
        are_used = is_used[synonyms] & is_used[: len(synonyms), None]
        arrays["synonyms"] = np.where(are_used, synonyms, UNKNOWN).astype(np.int32)
        words = np.where(is_used, np.array(self.vocabulary.words, object), SPECIAL_WORDS[UNKNOWN])
        return type(self)({**self.config, "vocabulary": words.tolist()}, arrays)

    def predict_phrases(self, vectors: Vectors, neighbours: int) -> Expected:
        return self._predict("phrases", self._latent(vectors)).clip(0)

    def predict_topics(self, vectors: Vectors) -> Float32[np.ndarray, "images topics"]:
        to_phrases = np.vstack([self._floats["to_phrases"], self._floats["phrases_bias"]])
        latent = np.pad(self._latent(vectors), ((0, 0), (0, 1)), constant_values=1)
        return latent @ np.linalg.qr(to_phrases.T).R.T

    @property
    def input_widths(self) -> tuple[int, int]:
        return len(self.arrays["input_bias"]), len(self.vocabulary)

    def describe(self, vectors: Vectors) -> Float32[np.ndarray, "images topics+words"]:
        latent = self._latent(vectors)
        prior = word_prior(self._predict("shares", latent), self.arrays["usual_shares"])
        return namespace(latent).hstack([self._predict("input", latent), prior], dtype=np.float32)

    def describe_training(self, vectors: Vectors) -> "_Described":
        return _Described(self, vectors)

    def _latent(self, vectors: Vectors) -> Float32[np.ndarray, "images topics"]:
        inputs = self.look(vectors)
        if "prototypes" in self.arrays:
            inputs = _with_kernel(inputs, self._floats["prototypes"])
        return inputs @ self._floats["to_topics"]

    def _predict(self, target: str, latent: Vectors) -> Vectors:
        return latent @ self._floats[f"to_{target}"] + self._floats[f"{target}_bias"]


class _Described:
    """The decoder's input for training images. It is wide, so it is made batch by batch."""

    def __init__(self, index: DistilledIndex, vectors: Vectors) -> None:
        self._index, self._vectors = index, vectors

    def __getitem__(self, numbers: np.ndarray) -> Float32[np.ndarray, "*n width"]:
        return self._index.describe(self._vectors[numbers.ravel()]).reshape(*numbers.shape, -1)


def linear_map(
    inputs: Vectors, phrases: "scipy.sparse.csr_array", text_lines: int, photograph_weight: float
) -> Tensors:
    """From images to their phrases. The last rows are lines of text."""
    weights = np.ones(len(inputs), np.float32)
    if text_lines:
        weights[:-text_lines] = photograph_weight
    return reduced_rank_regression(inputs, {"phrases": phrases}, weights, _RIDGE)


def reduced_rank_regression(
    inputs: Vectors, targets: dict[str, Any], weights: Float[np.ndarray, " images"], ridge: float
) -> Tensors:
    """For each target T: inputs @ to_topics @ to_T + T_bias ≈ T. The first chooses the topics."""
    centre = weights @ inputs / weights.sum()
    inputs = inputs - centre[None, :]
    weighted = inputs * weights[:, None]
    gram = inputs.T @ weighted + ridge * np.eye(len(centre), dtype=np.float32)
    whitening = np.linalg.inv(np.linalg.cholesky(gram))
    whitened = {name: whitening @ (target.T @ weighted).T for name, target in targets.items()}
    first = next(iter(whitened.values()))
    topics = np.linalg.eigh(first @ first.T)[1][:, -_TOPICS:]
    to_topics = whitening.T @ topics
    arrays = {"to_topics": to_topics.astype(np.float16)}
    for name, target in targets.items():
        to_target, usual = topics.T @ whitened[name], weights @ target / weights.sum()
        arrays[f"to_{name}"] = to_target.astype(np.float16)
        arrays[f"{name}_bias"] = (usual - centre @ to_topics @ to_target).astype(np.float32)
    return arrays


def _curved_kernel(rows: Vectors, prototypes: Vectors) -> Float32[np.ndarray, "rows prototypes"]:
    """exp(sharpness (cos - 1)), less its constant and its linear term."""
    scaled = _SHARPNESS * (rows @ prototypes.T)
    return (namespace(rows).expm1(scaled) - scaled) * np.float32(np.exp(-_SHARPNESS))


def _with_kernel(rows: Vectors, prototypes: Vectors) -> Vectors:
    return namespace(rows).hstack([rows, _curved_kernel(rows, prototypes)])


def _used_words(phrases: np.ndarray, vocabulary_size: int) -> Bool[np.ndarray, " words"]:
    is_used = np.arange(vocabulary_size) < len(SPECIAL_WORDS)
    is_used[phrases[phrases != NO_WORD]] = True
    return is_used
