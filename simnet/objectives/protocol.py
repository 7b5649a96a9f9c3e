"""What a pretraining objective gets, and what it gives back."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float, Int

from data_tools.quadruples.files import Quadruples
from simnet.config.commands import PretrainConfig
from simnet.parts.model import Model
from simnet.runtime import Precision
from simnet.saved.runs import RunFolder
from simnet.training.data import TrainingData
from simnet.training.loop import OnEpoch
from simnet.training.start import Start


@dataclass(frozen=True)
class Pairs:
    """Some quadruples, with the metrics of ψ that a run uses."""

    images: Int[np.ndarray, "pairs 2"]
    cos: Float[np.ndarray, " pairs"]
    psi: Float[np.ndarray, "pairs metrics"]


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


@runtime_checkable
class PredictsPsi(Protocol):
    """An objective whose network a report can show."""

    def scored_pairs(self, validation: Pairs) -> Pairs: ...

    def predict(
        self, model: Model, data: TrainingData, pairs: Pairs, config: PretrainConfig
    ) -> Float[np.ndarray, "pairs metrics"]: ...
