"""A part of a model, and the roles that it can play. Stages and searches know only these."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, Int

from data_tools.datasets.identity import Keys
from data_tools.io.tensor_files import Tensors
from data_tools.text.vocabulary import TextConfig
from simnet.config.commands import FinetuneConfig
from simnet.config.decoding import SearchConfig
from simnet.models.tokenizers import ImageCaptions, Tokenizer
from simnet.parts.candidates import Candidates

FEWEST_IMAGES_TO_SHARE = 5
"""A shared model holds no phrase, and no mean of vectors, that fewer training images stand for."""

Vectors = Float[np.ndarray, "images width"]
CaptionScores = Float[np.ndarray, "images captions"]
Keywords = tuple[str, ...]


class Images(NamedTuple):
    """Some images, as a model's parts see them."""

    features: Vectors
    """As the encoder gives them."""
    vectors: Vectors
    """The same, after the model's projections."""
    sources: Sequence[Any]
    """Each one's path, PIL image or array. It is None if only the features were given."""
    decoder_input: Callable[[Int[np.ndarray, " rows"]], Any]
    """What the model's decoder reads of some of them."""


class TrainingSet(NamedTuple):
    """What a part may be fitted to."""

    features: Vectors
    """As the encoder gives them."""
    vectors: Vectors
    """The same, after the model's projections."""
    captions: ImageCaptions
    text: TextConfig
    text_lines: int = 0
    """How many of the last rows are captions without photographs."""
    ids: Keys | None = None
    """Of each image, in its data."""


class Part(ABC):
    """It has a kind, a config and arrays, and is stored under its name in the model."""

    KIND: ClassVar[str]
    IS_INHERITED: ClassVar[bool] = True
    """Whether a run that starts from this model keeps the part."""
    IS_TRACEABLE: ClassVar[bool] = False
    """Whether its roles also compute with JAX's arrays, which an export to ONNX needs."""
    SEARCH_SETTINGS: ClassVar[tuple[str, ...]] = ()
    """Those that mean nothing to a model without such a part."""
    SEARCH_WEIGHTS: ClassVar[tuple[str, ...]] = ()
    """Those of them that turn the part off when all are zero."""

    def __init__(self, config: Mapping[str, Any], arrays: Tensors) -> None:
        """Both are saved as they are, the config as JSON, and given back when it is loaded."""
        self.config, self.arrays = config, arrays

    @classmethod
    def requested(cls, config: FinetuneConfig, training: TrainingSet) -> dict[str, "Part"]:
        """The parts of this kind that a run's settings ask for, by name."""
        return {}

    def settings(self) -> dict[str, Any]:
        """The settings with which a run that starts from this model asks for a new one like it."""
        return {}

    def has_effect(self, search: SearchConfig) -> bool:
        return not self.SEARCH_WEIGHTS or any(getattr(search, n) for n in self.SEARCH_WEIGHTS)

    @abstractmethod
    def shareable(self, is_read_by_decoder: bool) -> "Part | None":
        """What may stand in for this part in an export, or None if nothing may."""


class Projection(Part):
    """It changes the encoder's vectors before the decoder or any other part sees them."""

    @abstractmethod
    def project(self, features: Vectors) -> Vectors: ...


class InputSource(Part):
    """The decoder can read this part's description of an image, in place of its vector."""

    @property
    @abstractmethod
    def input_widths(self) -> tuple[int, int]:
        """A description is a vector and then a prior over words, which are this wide."""

    @abstractmethod
    def describe(self, vectors: Vectors) -> Float[np.ndarray, "images _"]: ...

    def describe_training(self, vectors: Vectors) -> Any:
        """As `describe`, for the images that the decoder trains on. It is indexed like an array."""
        return self.describe(vectors)


class GuideRule(Protocol):
    """The compiled half of a guide. It is hashable, and equal rules share compiled code."""

    def start(self, by_image: Any) -> Any:
        """The guide's own state, with a row for each image."""

    def step(self, by_image: Any, shared: Any, state: Any, ids: Any, bonuses: Any) -> Any:
        """Read each caption's latest token. Return the new state, and `bonuses` plus its own."""


class Guidance(NamedTuple):
    rule: GuideRule
    by_image: Any
    """Arrays with a row for each image."""
    shared: Any = None


class Guide(Part):
    """It adds to a search's scores at each step."""

    @abstractmethod
    def guide(self, images: Images, tokenizer: Tokenizer, search: SearchConfig) -> Guidance | None:
        """None if it has nothing to add."""


class Reranker(Part):
    """It scores the finished captions, which are then ranked again."""

    RERANKING_WEIGHT: ClassVar[str | None] = None
    """The one of its `SEARCH_WEIGHTS` that its scores are proportional to, if there is one."""

    @abstractmethod
    def rerank(self, images: Images, captions: Candidates, search: SearchConfig) -> CaptionScores:
        """What to add to each caption's score."""


class Evidence(Part):
    """It has an opinion of a caption, which a confidence can take into account."""

    @abstractmethod
    def evidence(self, images: Images, captions: Candidates) -> CaptionScores: ...


class Checker(Evidence):
    """It tells which words are true of an image. The confidence is then about a caption's truth."""

    @abstractmethod
    def keywords(self, images: Images) -> list[Keywords]: ...


class Similarity(Part):
    @abstractmethod
    def embed(self, vectors: Vectors) -> Float[np.ndarray, "images _"]:
        """Rows whose products say how alike two images' captions would be."""

    def nearest_images(self, vector: Float[np.ndarray, " width"], count: int) -> list[int]:
        """The ids of the most similar training images, if the part holds any."""
        return []
