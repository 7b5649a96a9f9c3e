"""What a pretraining objective gets, and what it gives back."""

from dataclasses import dataclass
from typing import Any, Protocol

from data_tools.quadruples.files import Quadruples
from simnet.config.commands import PretrainConfig
from simnet.parts.model import Model
from simnet.runtime import Precision
from simnet.saved.runs import RunFolder
from simnet.training.data import TrainingData
from simnet.training.loop import OnEpoch
from simnet.training.start import Start


@dataclass(frozen=True)
class Pretraining:
    config: PretrainConfig
    data: TrainingData
    quadruples: Quadruples | None
    """They are built only if an objective trains the towers."""
    precision: Precision
    folder: RunFolder
    on_epoch: OnEpoch = None


class PretrainingObjective(Protocol):
    @property
    def trains_towers(self) -> bool: ...

    def fit(self, run: Pretraining, start: Start) -> tuple[Model, dict[str, Any]]:
        """The starting model with what was learned, and figures for the run's result."""
