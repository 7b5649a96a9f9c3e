"""The settings of evaluate and report."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from data_tools.datasets import DataSource, Split
from data_tools.errors import check_range
from data_tools.tokenizer import TokenUnit
from simnet.config.decoding import Decoding
from simnet.config.features import FeatureConfig
from simnet.config.settings import CommandConfig
from simnet.runtime import RuntimeConfig

_MOST_SAMPLES = 100_000
_LARGEST_GALLERY = 20_000


@dataclass(frozen=True)
class ScoringConfig:
    """How captions are scored, wherever they come from."""

    metrics: tuple[str, ...] | None = None
    """The metrics to compute. None: COCO's seven, the measures of errors, and plug-ins' own."""
    objects: tuple[Path, ...] = ()
    """COCO's instance annotations. CHAIR then counts labelled objects as true."""
    image_text: bool = False
    """Add the cosine of each image and its caption by SigLIP, which needs no references."""
    baseline: Path | None = None
    """Another system's results file, to compare with in a paired test on the shared images."""
    frequencies: Path | None = None
    """Captions to count CIDEr's frequencies on, in place of the scored images' references."""
    bootstrap_samples: int = 1000
    """Resamples for the intervals and the paired test."""

    def __post_init__(self) -> None:
        check_range("--bootstrap-samples", self.bootstrap_samples, 1, _MOST_SAMPLES)


@dataclass(frozen=True)
class EvaluateConfig(CommandConfig):
    """Score captions with COCO's seven metrics, and measure what they get wrong."""

    COMMAND = "evaluate"
    EXAMPLE = (
        "simnet evaluate --model checkpoints/finetune\n"
        "simnet evaluate --results ours.json --references my-data --baseline theirs.json"
    )
    COMMON = (
        *("model", "data", "split", "results", "references", "baseline"),
        *("objects", "metrics", "save_results", "per_image", "json"),
    )

    model: Annotated[tuple[Path, ...], "repeatable"] = ()
    """A folder that finetune wrote, or OWNER/NAME[@REVISION]. Repeat the flag for an ensemble.
    It may be a vision-language model, such as SmolVLM."""
    split: Split = "test"
    """The images that --model captions, or that --results must have all of."""
    save_results: Path | None = None
    """Write the model's captions here, as a COCO results file."""
    json: bool = False
    """Print one JSON document, with unscaled scores."""
    per_image: bool = False
    """Give each image's scores too."""
    results: Path | None = None
    """Any system's captions: a COCO results file, JSON Lines, CSV or a folder of .txt files."""
    references: Path | None = None
    """The reference captions: a data set's folder or an annotation file."""
    tokens: TokenUnit = "word"
    """Unless typed: characters for a script without spaces or a model of them, else words."""
    source: DataSource = field(default_factory=DataSource)
    extraction: FeatureConfig = field(default_factory=FeatureConfig)
    decoding: Decoding = field(default_factory=Decoding)
    scoring: ScoringConfig = field(default_factory=ScoringConfig)
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)


@dataclass(frozen=True)
class ReportConfig(CommandConfig):
    """Write a page that shows runs, and what their captions or any system's get wrong."""

    COMMAND = "report"
    EXAMPLE = (
        "simnet report runs/first runs/second --out report.html\n"
        "simnet report --results ours.json theirs.json --references my-data"
    )
    COMMON = ("runs", "results", "references", "images", "data", "split", "gallery", "out")

    runs: Annotated[tuple[Path, ...], "positional"] = ()
    """Folders that pretrain, finetune or ablate wrote, `shipped`, or models on the hub."""
    results: tuple[Path, ...] = ()
    """Any systems' captions, in the forms that evaluate --results takes."""
    references: Path | None = None
    """Their reference captions: a data set's folder or an annotation file."""
    objects: tuple[Path, ...] = ()
    """COCO's instance annotations. CHAIR then counts labelled objects as true."""
    out: Path = Path("report.html")
    """The page, which needs no other file."""
    split: Split | None = None
    """The images that are scored. None: those of any results file or ablation, or else val."""
    gallery: int = 1000
    """The most images to show, the worst and the best among them. Scores are of all."""
    source: DataSource = field(default_factory=DataSource)
    extraction: FeatureConfig = field(default_factory=FeatureConfig)

    def __post_init__(self) -> None:
        check_range("--gallery", self.gallery, 1, _LARGEST_GALLERY)
