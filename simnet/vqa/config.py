"""The settings of `vqa train`, `evaluate` and `ask`. No JAX here: the command parses these."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from data_tools.datasets import Split
from data_tools.errors import InputError, check_range
from data_tools.questions import QuestionSource
from data_tools.text.vocabulary import MAX_LENGTH, TokenConfig
from simnet.config.features import FeatureConfig
from simnet.config.model import MAX_LAYERS, MAX_WIDTH, DropoutConfig
from simnet.config.settings import CommandConfig
from simnet.config.training import TrainingConfig
from simnet.hosts import HostsConfig
from simnet.runtime import RuntimeConfig


@dataclass(frozen=True)
class AttentionConfig:
    """The model's shape."""

    hops: int = 2
    """How often the model attends to the image. 0: it takes the mean of the regions instead."""
    question_model: Literal["lstm", "cnn"] = "cnn"
    """What reads the question: an LSTM, or convolutions over one, two and three words."""
    blind: bool = False
    """Answer from the question alone, as a baseline. No image is read."""
    hidden_size: int = 256
    """The width of the question's vector, and of each region's."""
    embedding_size: int = 128
    """The width of a word's vector."""
    attention_size: int = 64
    """The width of the layer in which a hop compares the question with a region."""

    def __post_init__(self) -> None:
        check_range("--hops", self.hops, 0, MAX_LAYERS)
        check_range("--hidden-size", self.hidden_size, 4, MAX_WIDTH)
        check_range("--embedding-size", self.embedding_size, 1, MAX_WIDTH)
        check_range("--attention-size", self.attention_size, 1, MAX_WIDTH)
        if self.blind:  # so that equal models have equal configs
            object.__setattr__(self, "hops", 0)


@dataclass(frozen=True)
class QuestionTextConfig(TokenConfig):
    """How questions become tokens, and answers classes."""

    max_length: int = 32
    """Questions are cut at this many tokens."""
    min_count: int = 2
    """Rarer tokens are unknown."""
    max_answers: int = 1000
    """The model chooses among this many of the commonest training answers."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("--max-length", self.max_length, 1, MAX_LENGTH)
        check_range("--min-count", self.min_count, 1)
        check_range("--max-answers", self.max_answers, 1)

    def tokenize(self, text: str) -> list[str]:
        return super().tokenize(text)[: self.max_length]


VQA_OUT = Path("checkpoints/vqa")

_RECIPE = TrainingConfig(epochs=10, batch_size=16, learning_rate=3e-3, weight_decay=0.1)
_DROPOUT = DropoutConfig(dropout=0.5, feature_dropout=0.2, input_dropout=0.2)


@dataclass(frozen=True)
class VqaTrainConfig(CommandConfig):
    """Train stacked attention, and keep the epoch with the best validation accuracy.

    An example of --batch-size is an image with its questions.
    """

    out: Path = VQA_OUT
    """The run's folder. A run that was stopped there goes on."""
    json: bool = False
    """Print the result as one JSON document."""
    region_dropout: float = 0.5
    """The share of an image's regions that each training step leaves out."""
    source: QuestionSource = field(default_factory=QuestionSource)
    extraction: FeatureConfig = field(default_factory=FeatureConfig)
    text: QuestionTextConfig = field(default_factory=QuestionTextConfig)
    model: AttentionConfig = field(default_factory=AttentionConfig)
    regularisation: DropoutConfig = _DROPOUT
    training: TrainingConfig = _RECIPE
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)
    hosts: HostsConfig = field(default_factory=HostsConfig)

    def __post_init__(self) -> None:
        check_range("--region-dropout", self.region_dropout, 0, 0.95)
        check_range("--epochs", self.training.epochs, 1)
        if self.extraction.skip_damaged:
            raise InputError("vqa has no --skip-damaged. Replace the damaged images.")


@dataclass(frozen=True)
class UseConfig(CommandConfig):
    model: Path = VQA_OUT
    """The folder that was --out in training."""
    encoder_weights: Path | None = None
    """The encoder's safetensors file. None: the one used in training, or else the hub's."""
    json: bool = False
    """Print one JSON document, with figures from 0 to 1."""
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)


@dataclass(frozen=True)
class VqaEvaluateConfig(UseConfig):
    """Score a model's answers to one split's questions."""

    split: Split = "test"
    """The questions to answer."""
    wups: bool = False
    """Add WUPS at 0.9 and 0.0. NLTK downloads WordNet if it is missing."""
    save_results: Path | None = None
    """Write the answers to this file, in the JSON of VQA's evaluation server."""
    data: Path | None = None
    """The data set's folder. None: the one that the model was trained on."""
    images: Path | None = None
    """The folder that holds the images, if they are not in or below the data's own."""
    encoding: str | None = None
    """The question files' text encoding. None: as in training."""
    split_seed: int | None = None
    """Chooses the validation images where the data names none. None: as in training."""


@dataclass(frozen=True)
class AskConfig(UseConfig):
    """Answer a question about an image."""

    image: Annotated[Path, "positional"] = Path()
    """The image's file."""
    question: Annotated[str, "positional"] = ""
    """The question, in quotes."""
    top: int = 1
    """How many answers to give, the likeliest first."""
    picture: Path | None = None
    """Draw where each hop looked into this .png or .jpg file."""

    def __post_init__(self) -> None:
        check_range("--top", self.top, 1)
