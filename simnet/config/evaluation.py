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

    model: Annotated[tuple[Path, ...], "repeatable"] = ()
    """A folder that finetune wrote, or OWNER/NAME[@REVISION]. Repeat the flag for an ensemble."""
    split: Split = "test"
    """The images that --model captions, or that --results must have all of."""
    save_results: Path | None = None
    """Write the model's captions here, as a COCO results file."""
    json: bool = False
    """Print one JSON document, with unscaled scores."""
    per_image: bool = False
    """Give each image's scores too."""
    results: Path | None = None
    """Any system's captions, as a COCO results file."""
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
    """Write a page with learning curves, ψ, clusters, and each run's captions of the pictures."""

    COMMAND = "report"

    runs: Annotated[tuple[Path, ...], "positional"] = ()
    """Folders that pretrain, finetune or ablate wrote, `shipped`, or models on the hub."""
    out: Path = Path("report.html")
    """The page, which needs no other file."""
    split: Split = "val"
    """The images that are captioned."""
    gallery: int = 1000
    """The most images to show. Scores are of the whole split."""
    source: DataSource = field(default_factory=DataSource)
    extraction: FeatureConfig = field(default_factory=FeatureConfig)
