"""How images become features, and extract's settings."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from data_tools.datasets import DataSource
from data_tools.errors import check_range
from simnet.config.files import encoder_name
from simnet.config.model import MAX_GRID
from simnet.config.settings import CommandConfig, Needs
from simnet.runtime import RuntimeConfig

_NEEDS_IMAGES = Needs("images in place of --features", lambda settings: not settings["features"])


@dataclass(frozen=True)
class FeatureConfig:
    """How images become features."""

    encoder: str | None = None
    """vgg16-multilayer, vgg16, inception-v3, resnet50, siglip, siglip2, one that a --plugin
    registers, or the hub id (OWNER/NAME[@REVISION]) or folder of a SigLIP, CLIP, DINOv2 or plain
    ViT model."""
    encoder_weights: Path | None = None
    """A safetensors file with the encoder's weights, in place of the Hugging Face hub's."""
    features: Path | None = None
    """An .npz file with `names` and `features` that were made earlier. No image is then read."""
    skip_damaged: Annotated[bool, _NEEDS_IMAGES] = False
    """Leave out training images that can't be read. Val and test images are never left out."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "encoder", encoder_name(self.encoder, Path()))


@dataclass(frozen=True)
class ExtractConfig(CommandConfig):
    """Encode a data set's images, or a plain folder of them, into a file for --features."""

    COMMAND = "extract"
    EXAMPLE = "simnet extract --data my-data --encoder siglip --out features.npz"
    COMMON = ("data", "images", "encoder", "out", "regions", "skip_damaged", "json")

    source: DataSource = field(default_factory=DataSource)
    encoder: str | None = None
    """The pretrained network's name, hub id or folder. None: vgg16-multilayer, or resnet50 for
    the scenes."""
    encoder_weights: Path | None = None
    """A safetensors file with the encoder's weights, in place of the Hugging Face hub's."""
    regions: bool = False
    """Write each image's regions too, for AT and TF layers."""
    grid: int | None = None
    """The regions on a side. This flag implies --regions. None: 7 with --regions."""
    fast: bool = False
    """Encode faster, and only approximately. It gains most with the extra onnx."""
    out: Path = Path("features.npz")
    """The file to write. Only a feature file that SimNet wrote is replaced."""
    skip_damaged: bool = False
    """Leave out images that can't be read. Val and test images are never left out."""
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)
    json: bool = False
    """Print one JSON document."""

    def __post_init__(self) -> None:
        if self.grid is not None:
            check_range("--grid", self.grid, 1, MAX_GRID)
