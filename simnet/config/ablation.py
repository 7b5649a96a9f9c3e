"""ablate's settings, and the runs that they describe."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from data_tools.errors import InputError, check_range
from data_tools.quadruples.building import QuadrupleConfig
from data_tools.quadruples.files import PSI_METRICS
from simnet.config.commands import (
    FinetuneConfig,
    PretrainConfig,
    TargetConfig,
    with_objective_settings,
)
from simnet.config.model import HeadConfig, ModelConfig
from simnet.config.settings import Settings, hints_of
from simnet.hosts import HostsConfig

MAX_RUNS = 10_000
_USUAL_COLUMNS = ("B-4", "M", "R", "C")
HEADERS = dict(zip(PSI_METRICS, ("B-1", "B-2", "B-3", "B-4", "M", "R", "C"), strict=True))
HEADERS |= {
    "unsupported_share": "Unsup.",
    "missed_share": "Missed",
    "chair_s": "CHAIRs",
    "chair_i": "CHAIRi",
    "object_recall": "Recall",
    "gender_error_share": "Gender",
    "dangling_share": "Frag.",
    "repeat_share": "Repeat",
    "mean_length": "Length",
    "words_used": "Words",
    "distinct_share": "Distinct",
}


@dataclass(frozen=True)
class Grid:
    """Which runs there are, and how they are compared."""

    layers: tuple[str, ...] = ("ST", "2ST", "ST+CH")
    """The layouts. A vision-language model's hub id or folder may stand among them."""
    seeds: int = 3
    """Runs of each recipe, with seeds from --seed up."""
    pretraining: Literal["both", "on", "off"] = "both"
    """Run each layout with pretraining, without, or both ways."""
    shuffle_targets: bool = False
    """Add a control for the first layout: pretraining on ψ shuffled among the pairs."""
    vary: Annotated[tuple[str, ...], "repeatable"] = ()
    """NAME=a,b tries values of any other flag. Repeat it for every combination."""
    baseline: str | None = None
    """The row that the others are compared with, as in "ST pretrained". None: the first."""
    name: Annotated[tuple[str, ...], "repeatable"] = ()
    """ROW=NAME names a row in the tables and plots, as in "ST pretrained=Ours". Repeat it."""
    split: Literal["val", "test"] | None = None
    """The images that are scored. None: test, or val if there is no test split."""
    columns: tuple[str, ...] | None = None
    """The LaTeX table's metrics, by short names or full ones. None: B-4 M R C."""
    times: bool = True
    """Record training times. They mean little on a busy machine."""
    job: int = 0
    """This job's number in an array, from 0."""
    jobs: int = 1
    """How many jobs share the runs."""
    dry_run: bool = False
    """Print the plan, and train nothing."""

    def __post_init__(self) -> None:
        check_range("--seeds", self.seeds, 1, MAX_RUNS)
        check_range("--jobs", self.jobs, 1)
        check_range("--job", self.job, 0, self.jobs - 1)
        if not self.metrics or not set(self.metrics) <= HEADERS.keys():
            raise InputError(f"--columns takes some of {' '.join(HEADERS.values())}.")

    @property
    def metrics(self) -> list[str]:
        """The full names of the `columns`."""

        def plain(name: str) -> str:
            return "".join(filter(str.isalnum, name)).lower()

        known = {plain(each): name for name, short in HEADERS.items() for each in (name, short)}
        columns = _USUAL_COLUMNS if self.columns is None else self.columns
        typed = (word for words in columns for word in words.split(",") if word)
        return list(dict.fromkeys(known.get(plain(word), word) for word in typed))


@dataclass(frozen=True)
class _Shape(ModelConfig):
    """The decoder's shape."""

    layers: Annotated[str, "unused"] = "ST"


@dataclass(frozen=True)
class _Target(TargetConfig):
    """What pretraining predicts."""

    shuffle_targets: Annotated[bool, "unused"] = False


@dataclass(frozen=True)
class AblateConfig(FinetuneConfig):
    """Compare layouts and other settings over several seeds, with and without pretraining."""

    COMMAND = "ablate"
    EXAMPLE = (
        "simnet ablate --data my-data --layers ST 2ST ST+CH --seeds 3 --out runs/depth\n"
        "simnet ablate --data my-data --layers ST --vary cell=lstm,gru --split val"
    )
    COMMON = (
        *("data", "out", "layers", "seeds", "pretraining", "vary"),
        *("baseline", "name", "split", "preset", "epochs", "dry_run"),
    )
    TAKES_PRESET = False  # each of its runs does

    out: Path = Path("checkpoints/ablate")
    """The folder for the tables, the plot and the runs."""
    model: _Shape = field(default_factory=_Shape)
    init: Annotated[Path | None, "unused"] = None
    from_scratch: Annotated[bool, "unused"] = False
    adapt: Annotated[bool, "unused"] = False
    hosts: Annotated[HostsConfig, "unused"] = field(default_factory=HostsConfig)
    pretrain_objective: str = PretrainConfig.objective
    """--objective is fine-tuning's."""
    pretrain_epochs: int = 1
    """--epochs is fine-tuning's."""
    pretrain_learning_rate: float = 1e-3
    """--learning-rate is fine-tuning's."""
    quadruples: QuadrupleConfig = field(default_factory=QuadrupleConfig)
    target: _Target = field(default_factory=_Target)
    head: HeadConfig = field(default_factory=HeadConfig)
    grid: Grid = field(default_factory=Grid)

    @classmethod
    def with_plugin_settings(cls) -> Any:
        return with_objective_settings(cls)

    @classmethod
    def from_tables(cls, tables: Mapping[str, Settings]) -> Settings:
        """It runs both stages, so it takes their tables too."""
        own, shared = {}, hints_of(FinetuneConfig)
        for key, value in tables.get("pretrain", {}).items():
            name = key.replace("-", "_")
            own[f"pretrain_{name}" if name in shared else name] = value
        return own | tables.get("finetune", {}) | tables.get("ablate", {})
