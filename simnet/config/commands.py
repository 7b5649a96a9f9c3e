"""Each command's settings."""

from dataclasses import dataclass, field, make_dataclass, replace
from functools import cache
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from data_tools.datasets import DataSource
from data_tools.errors import InputError, check_range
from data_tools.quadruples.building import QuadrupleConfig
from data_tools.quadruples.files import PSI_METRICS
from data_tools.text.vocabulary import TextConfig
from simnet.config.decoding import Decoding, GuidanceConfig, JudgeConfig, SearchConfig
from simnet.config.features import FeatureConfig
from simnet.config.files import SHIPPED, read_preset
from simnet.config.model import MAX_RANK, NEEDS_NEW_DECODER, DropoutConfig, HeadConfig, ModelConfig
from simnet.config.settings import CommandConfig, Needs, Settings, with_settings
from simnet.config.training import MAX_EPOCHS, TrainingConfig
from simnet.hosts import HostsConfig
from simnet.runtime import RuntimeConfig

PRETRAIN_OUT, FINETUNE_OUT = Path("checkpoints/pretrain"), Path("checkpoints/finetune")
VALIDATION_LOSS = "val_loss"
OBJECTIVE_SETTINGS: dict[str, type] = {}
"""The dataclass with the settings of each pretraining objective that a plug-in has registered."""


def _needs_objective(*names: str, only: tuple[str, ...] = ()) -> Needs:
    def is_met(settings: Settings) -> bool:
        return any(name in names for name in settings["objective"].split("+"))

    return Needs(f"--objective {' or '.join(names)}", is_met, only)


def _needs_towers(only: tuple[str, ...] = ()) -> Needs:
    flags = "an --objective that trains the towers, such as judge"
    return Needs(flags, lambda settings: settings["objective"] != "embedding", only)


_OF_DESCENT = tuple(name for name in vars(TrainingConfig()) if name != "seed")
_NEEDS_HEAD = _needs_objective("judge", "paper", only=("head_size",))
_NEEDS_CHOICE = Needs(
    "--objective paper",
    lambda settings: "judge" not in settings["objective"].split("+"),
    ("tower_output",),
)
_NEEDS_JUDGE = Needs("--init", itemgetter("init"), tuple(vars(JudgeConfig())))
_NEEDS_INIT = Needs("--init", lambda settings: settings["init"])
_NEEDS_INDEX = Needs(
    "--index", lambda settings: settings["index"] != "none", tuple(vars(GuidanceConfig()))
)
_NEEDS_NEIGHBOURS = Needs(
    "--index learned or cos", lambda settings: settings["index"] != "distilled", ("neighbours",)
)
_OF_NEW_DECODERS = (
    *("layers", "hidden_size", "embedding_size", "cell", "conditioning", "join"),
    *("image_activation", "tie_weights", "min_count"),
)
_NEEDS_SHAPE = replace(NEEDS_NEW_DECODER, only=_OF_NEW_DECODERS)
_NEEDS_VECTORS = Needs(
    "--word-vectors or --init", lambda settings: settings["word_vectors"] or settings.get("init")
)


@dataclass(frozen=True)
class WordVectorConfig:
    """Where the words' first vectors come from."""

    word_vectors: Path | None = None
    """A GloVe or word2vec text file. None: random vectors."""
    freeze_embedding: Annotated[bool, _NEEDS_VECTORS] = False
    """Keep the given vectors as they are. Words that the file lacks then get zeros."""


@dataclass(frozen=True)
class UnpairedConfig:
    """Captions without photographs, as more training data. They need a SigLIP encoder."""

    text: tuple[Path, ...] = ()
    """Files with a caption on each line, or with JSON lines of "captions" that share a scene."""


@dataclass(frozen=True)
class RunConfig(CommandConfig):
    """What both stages share."""

    out: Path = FINETUNE_OUT
    """The run's folder. A run that was stopped there goes on."""
    preset: Annotated[str, NEEDS_NEW_DECODER] = "simnet"
    """A named config that other flags override: simnet, paper, transformer, from-text,
    show-and-tell or merge-tutorial."""
    json: bool = False
    """Print the result as one JSON document."""
    limit: int | None = None
    """Train on this many of the training images, which --split-seed chooses."""
    source: DataSource = field(default_factory=DataSource)
    unpaired: UnpairedConfig = field(default_factory=UnpairedConfig)
    extraction: FeatureConfig = field(default_factory=FeatureConfig)
    text: Annotated[TextConfig, _NEEDS_SHAPE] = field(default_factory=TextConfig)
    model: Annotated[ModelConfig, _NEEDS_SHAPE] = field(default_factory=ModelConfig)
    words: WordVectorConfig = field(default_factory=WordVectorConfig)
    regularisation: Annotated[DropoutConfig, NEEDS_NEW_DECODER] = field(
        default_factory=DropoutConfig
    )
    training: TrainingConfig = field(default_factory=TrainingConfig)
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)
    hosts: HostsConfig = field(default_factory=HostsConfig)

    is_recorded: Annotated[bool, "unused"] = field(default=False, compare=False)
    """True if these are the settings of a run that has begun, as its run.json has them."""

    TAKES_PRESET: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_range("--limit", self.limit, 1)

    def fitted_to_data(self, *, over_preset: bool = False, **settings: Any) -> Self:
        """With these values in place of defaults. Given and recorded settings stay."""
        if self.is_recorded:
            return self
        stated = self.given.keys() | (() if over_preset else read_preset(self.preset, type(self)))
        return with_settings(self, {n: v for n, v in settings.items() if n not in stated})


@dataclass(frozen=True)
class TargetConfig:
    """What pretraining predicts."""

    psi_metrics: tuple[str, ...] = PSI_METRICS
    """The metrics in ψ."""
    psi_target: Literal["each", "mean"] = "each"
    """Predict each of those metrics, or their mean."""
    shuffle_targets: bool = False
    """A control: give each training pair another pair's ψ, so that there is nothing to learn."""

    def __post_init__(self) -> None:
        def plain(name: str) -> str:
            return "".join(filter(str.isalnum, name)).lower()

        named = {plain(name): name for words in self.psi_metrics for name in words.split(",")}
        if not named or named.keys() - map(plain, PSI_METRICS):
            raise InputError(
                f"--psi-metrics takes some of {' '.join(PSI_METRICS)}, "
                f"not {' '.join(named.values())[:80]!r}."
            )
        object.__setattr__(self, "psi_metrics", tuple(m for m in PSI_METRICS if plain(m) in named))

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.psi_metrics if self.psi_target == "each" else ("mean",)


@dataclass(frozen=True)
class PretrainConfig(RunConfig):
    """Learn how alike two images' captions are, from the images."""

    COMMAND = "pretrain"
    EXAMPLE = "simnet pretrain --data my-data\nsimnet finetune"
    COMMON = (
        *("data", "images", "out", "preset", "encoder", "features"),
        *("layers", "hidden_size", "objective", "limit", "seed", "config"),
    )

    out: Path = PRETRAIN_OUT
    """The run's folder. A run that was stopped there goes on."""
    training: Annotated[TrainingConfig, _needs_towers(_OF_DESCENT)] = field(
        default_factory=lambda: TrainingConfig(epochs=1, learning_rate=1e-3)
    )
    objective: str = "embedding+judge"
    """embedding: an index of similar images that is fitted to ψ, whose words the decoder then
    reads. judge: the towers and their sigmoid head learn to score captions. paper: they predict ψ
    from cos and their own captions. A --plugin may add others, and + joins two."""
    quadruples: Annotated[QuadrupleConfig, _needs_towers()] = field(default_factory=QuadrupleConfig)
    target: Annotated[TargetConfig, _needs_towers(("psi_metrics", "psi_target"))] = field(
        default_factory=TargetConfig
    )
    head: Annotated[HeadConfig, _needs_towers(), _NEEDS_HEAD, _NEEDS_CHOICE] = field(
        default_factory=HeadConfig
    )

    def __post_init__(self) -> None:
        RunConfig.__post_init__(self)
        check_range("--epochs", self.training.epochs, 1)
        if self.model.is_pretrained:
            raise InputError(
                "A vision-language model is pretrained already. Leave --decoder out here, and "
                "give it to finetune, with this run's folder as --init."
            )

    @classmethod
    def with_plugin_settings(cls) -> Any:
        return with_objective_settings(cls)

    def settings_of_objective(self, name: str) -> Any:
        """An instance of the dataclass that a plug-in registered with it, or None."""
        return getattr(self, _field_of_objective(name), None)


def with_objective_settings(kind: Any) -> type:
    """A subclass with one more nested config for each objective, so that its fields are flags."""
    return _extended(kind, tuple(OBJECTIVE_SETTINGS.items())) if OBJECTIVE_SETTINGS else kind


@cache
def _extended(kind: type, objectives: tuple[tuple[str, type], ...]) -> type:
    nested = [
        (_field_of_objective(name), Annotated[own, _needs_objective(name)], own())
        for name, own in objectives
    ]
    namespace = {"__doc__": kind.__doc__, "__module__": kind.__module__}
    return make_dataclass(kind.__name__, nested, bases=(kind,), namespace=namespace, frozen=True)


def _field_of_objective(name: str) -> str:
    return f"of_{name.replace('-', '_')}"


@dataclass(frozen=True)
class FinetuneConfig(RunConfig):
    """Train the decoder as a captioner, and keep the epoch with the best validation CIDEr."""

    COMMAND = "finetune"
    EXAMPLE = (
        "simnet finetune                               # after pretrain\n"
        "simnet finetune --from-scratch --data my-data --out runs/scratch\n"
        "simnet finetune --init shipped --data my-data --out runs/adapted\n"
        "simnet finetune --decoder HuggingFaceTB/SmolVLM-256M-Instruct --data my-data"
    )
    COMMON: ClassVar[tuple[str, ...]] = (
        *("init", "from_scratch", "data", "out", "preset", "decoder", "layers"),
        *("hidden_size", "epochs", "batch_size", "learning_rate", "seed", "config"),
    )

    init: Path | None = None
    """A folder that pretrain or finetune wrote, `shipped`, or OWNER/NAME[@REVISION] on the hub.
    None: checkpoints/pretrain, unless --decoder is a vision-language model."""
    from_scratch: bool = False
    """Start from random weights."""
    extend_vocabulary: Annotated[bool, _NEEDS_INIT] = False
    """Add this data's words to those of --init. This is the default if that is a captioner."""
    adapt: bool = False
    """Fit the batch size and the rate to the data's size, and keep the captioner of --init unless
    the result beats it. This is the default if --init is a captioner."""
    train_encoder: bool = False
    """Train the encoder too, from the images. It is then saved with the model."""
    encoder_rate: Annotated[float, Needs("--train-encoder", itemgetter("train_encoder"))] = 0.01
    """The encoder's learning rate, as a share of --learning-rate."""
    objective: str = "cross-entropy"
    """The loss: cross-entropy, or one that a --plugin registers."""
    selection_metric: str = "CIDEr"
    """What chooses the best epoch: any metric of evaluate, or val_loss. If it is left out, fewer
    than 10 validation images get val_loss."""
    label_smoothing: float = 0.0
    """The share of each target that is spread over all words."""
    sampled_softmax: bool = False
    """Train on the common words and a changing sample of the rare ones, which is quicker."""
    topic_dropout: Annotated[float, _NEEDS_INIT, NEEDS_NEW_DECODER] = 0.1
    """After pretrain --objective embedding, this takes the place of --feature-dropout."""
    self_critical_epochs: int = 0
    """Further epochs that raise the CIDEr of sampled captions. --epochs may then be 0."""
    self_critical_rate: Annotated[
        float, Needs("--self-critical-epochs", itemgetter("self_critical_epochs"))
    ] = 2e-4
    """Their learning rate."""
    index: Literal["none", "learned", "cos", "distilled"] = "none"
    """Similar training images guide the search. learned and cos save their captions, and find them
    as learned from ψ or by cos. distilled saves only a predictor of their phrases, and is the
    default after pretrain has fitted an embedding."""
    reranker: Annotated[tuple[str, ...], "repeatable"] = ()
    """Rank the beam's captions with this reranker, which a --plugin registers."""
    search: Annotated[SearchConfig, _NEEDS_INDEX, _NEEDS_NEIGHBOURS, _NEEDS_JUDGE] = field(
        default_factory=SearchConfig
    )
    left_open: Annotated[tuple[str, ...], "stored"] = ()
    """The settings that were not given, and that the end of the run may choose on validation."""

    def __post_init__(self) -> None:
        RunConfig.__post_init__(self)
        check_range("--topic-dropout", self.topic_dropout, 0, 0.95)
        check_range("--encoder-rate", self.encoder_rate, 0, 1)
        check_range("--label-smoothing", self.label_smoothing, 0, 0.95)
        check_range("--self-critical-epochs", self.self_critical_epochs, 0, MAX_EPOCHS)
        check_range("--self-critical-rate", self.self_critical_rate, 0)
        check_range("--epochs", self.training.epochs, 0 if self.self_critical_epochs else 1)
        check_range("--lora-rank", self.model.lora_rank, 1, MAX_RANK)
        if self.model.is_pretrained and (self.train_encoder or self.unpaired.text):
            raise InputError(
                "A vision-language model learns from photographs through its own frozen tower, "
                "so leave --train-encoder and --text out."
            )
        if self.train_encoder and self.extraction.features:
            raise InputError("--train-encoder learns from the images, so leave --features out.")
        if self.init and self.init.resolve() == self.out.resolve():
            raise InputError(f"--init and --out are both {self.out}. Choose another --out.")
        if self.train_encoder and self.index != "none":
            raise InputError(
                "An index of similar images needs fixed features. For --train-encoder, start "
                "--from-scratch or from `pretrain --preset paper`, and leave --index out."
            )
        if self.train_encoder and self.unpaired.text:
            raise InputError("--text has no photographs, so leave --train-encoder out.")
        if self.init and self.from_scratch:
            raise InputError("--init and --from-scratch are two ways to start. Choose one.")

    @property
    def comparing_metric(self) -> str:
        """The score by which two models are compared. Their losses may be over other tokens."""
        return "CIDEr" if self.selection_metric == VALIDATION_LOSS else self.selection_metric


@dataclass(frozen=True)
class ExportConfig(CommandConfig):
    """Write a copy of a model that is safe to share: it holds no caption, photograph or path."""

    COMMAND = "export"
    EXAMPLE = "simnet export runs/mine --out to-share"
    COMMON = ("model", "out", "format", "fast", "data", "json")

    model: Annotated[Path, "positional"] = FINETUNE_OUT
    """A folder that pretrain, finetune or vqa train wrote."""
    out: Path = Path("export")
    """The folder for the copy and its card."""
    format: Literal["simnet", "onnx", "transformers"] = "simnet"
    """onnx writes a folder that captions without SimNet. transformers writes a fine-tuned
    vision-language model whole, for that library."""
    fast: bool = False
    """With --format onnx: the encoder is smaller and quicker, and only approximate."""
    json: bool = False
    """Print one JSON document."""
    source: DataSource = field(default_factory=DataSource)
    extraction: FeatureConfig = field(default_factory=FeatureConfig)
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)


@dataclass(frozen=True)
class CheckConfig(CommandConfig):
    """Say what a data set holds, and all that is wrong with it."""

    COMMAND = "check"
    EXAMPLE = "simnet check --data my-data"
    COMMON = ("data", "images", "image_column", "caption_column", "captions_only", "dump", "json")

    source: DataSource = field(default_factory=DataSource)
    text: TextConfig = field(default_factory=TextConfig)
    captions_only: bool = False
    """Look for no image files, as when features are supplied."""
    json: bool = False
    """Print one JSON document, which lists every case of every problem."""
    dump: bool = False
    """Print a line for each caption: image, split and tokens. No image is opened."""


@dataclass(frozen=True)
class CaptionConfig(CommandConfig):
    """Caption photographs with the shipped model, or with one that finetune wrote."""

    COMMAND = "caption"
    EXAMPLE = "simnet caption photo.jpg holiday/\nsimnet caption --model runs/mine --json photo.jpg"
    COMMON = ("paths", "model", "format", "json", "min_confidence", "keywords", "fast", "n_best")

    paths: Annotated[tuple[Path, ...], "positional"] = ()
    """Image files, folders of them, and COCO files such as image_info_test2014.json."""
    images: Path | None = None
    """The folder with the images that a COCO file lists, if they are not beside it."""
    model: Annotated[tuple[Path, ...], "repeatable"] = ()
    """The model's folder, or OWNER/NAME[@REVISION] on the hub. Repeat the flag for an ensemble.
    It may be a vision-language model, such as SmolVLM. None: the shipped model."""
    encoder_weights: Path | None = None
    """The encoder's weights, if the model was trained with a local file that has moved."""
    format: Literal["text", "json", "csv", "coco", "txt"] = "text"
    """coco is a results file for evaluate. txt writes each caption into a file beside its image."""
    overwrite: bool = False
    """With --format txt: replace the files that are there. Otherwise their images are skipped."""
    json: bool = False
    """The same as --format json."""
    min_confidence: float = 0.0
    """Leave out the images whose caption has a lower confidence, from 0 to 1, and count them."""
    keywords: bool = False
    """Add a few checked words for each photograph, for search. The model needs a word check."""
    fast: bool = False
    """Encode the photographs faster, and only approximately. It gains most with the extra onnx."""
    attention: Path | None = None
    """Also write an HTML page that shows where the model looked for each word."""
    decoding: Decoding = field(default_factory=Decoding)
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)

    def __post_init__(self) -> None:
        check_range("--min-confidence", self.min_confidence, 0, 1)


@dataclass(frozen=True)
class SimilarConfig(CommandConfig):
    """List the photographs whose captions would be most like those of a given one."""

    COMMAND = "similar"
    EXAMPLE = "simnet similar photo.jpg --among holiday/ --top 5"

    query: Annotated[Path, "positional"] = Path()
    """The photograph to compare the others with."""
    among: tuple[Path, ...] = ()
    """Image files, and folders of them. They need no captions."""
    model: Path = SHIPPED
    """A folder that pretrain or finetune wrote."""
    top: int = 5
    """How many to list, the most alike first."""
    encoder_weights: Path | None = None
    """The encoder's weights, if the model was trained with a local file that has moved."""
    json: bool = False
    """Print one JSON document."""
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)

    def __post_init__(self) -> None:
        check_range("--top", self.top, 1)


@dataclass(frozen=True)
class AppConfig(CommandConfig):
    """Serve a page on this computer, on which to drop photographs and see their captions."""

    COMMAND = "app"
    EXAMPLE = "simnet app --model runs/mine"

    model: Path = SHIPPED
    """A folder that finetune wrote, or OWNER/NAME[@REVISION] on the hub."""
    port: int = 7860
    """The page is at http://127.0.0.1:PORT."""
    encoder_weights: Path | None = None
    """The encoder's weights, if the model was trained with a local file that has moved."""
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)

    def __post_init__(self) -> None:
        check_range("--port", self.port, 1, 65_535)
