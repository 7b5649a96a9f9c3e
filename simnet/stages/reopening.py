"""The network that a finished run of pretrain left, with the data that it reads."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from data_tools.errors import InputError
from data_tools.quadruples.files import Quadruples, read_quadruples
from simnet import runtime
from simnet.config.commands import PretrainConfig
from simnet.config.settings import checked, settings_of, with_settings
from simnet.objectives.pretraining import PRETRAINING_OBJECTIVES, chosen_objectives
from simnet.objectives.protocol import Pairs, PredictsPsi
from simnet.objectives.towers import split_pairs
from simnet.parts.model import PRETRAINED, Model
from simnet.saved.models import read_model
from simnet.saved.recorded import recorded_data
from simnet.saved.runs import QUADRUPLES_FILE, recorded_settings
from simnet.stages.training_data import load_training_data
from simnet.training.data import TrainingData

_OF_THE_NETWORK = ("limit", "psi_metrics", "psi_target", "tower_output", "head_size")


class Reopened(NamedTuple):
    config: PretrainConfig
    data: TrainingData
    quadruples: Quadruples
    model: Model
    objective: PredictsPsi
    pairs: Pairs
    """The validation pairs that the run scored."""

    def predict(self) -> Float[np.ndarray, "pairs metrics"]:
        return self.objective.predict(self.model, self.data, self.pairs, self.config)


def objective_of(model: Model) -> PredictsPsi | None:
    """None if no built-in objective that predicts ψ trained its towers."""
    names = model.recipe.get("objective", "paper").split("+")
    known = "+".join(name for name in names if name in PRETRAINING_OBJECTIVES)
    last = chosen_objectives(known)[-1] if known else None
    return last if isinstance(last, PredictsPsi) else None


def reopen_network(folder: Path, given: Mapping[str, Any]) -> Reopened:
    """`given` has any flags that say where the data is now."""
    model, recorded = read_model(folder, PRETRAINED), recorded_settings(folder)
    if not (objective := objective_of(model)):
        raise InputError(f"{folder} holds no network that predicts ψ.")
    own = checked(PretrainConfig, {n: v for n, v in recorded.items() if n in _OF_THE_NETWORK})
    own |= recorded_data(folder, given) | settings_of(model.text) | settings_of(model.shape)
    config = replace(with_settings(PretrainConfig(), own | dict(given)), is_recorded=True)
    data = load_training_data(config, runtime.start(config.runtime), model)
    quadruples = read_quadruples(folder / QUADRUPLES_FILE)
    if [example.name for example in data.examples] != quadruples.names.tolist():
        raise InputError(f"{folder} was pretrained on other images. Name its own --data.")
    pairs = objective.scored_pairs(split_pairs(config, quadruples)[1])
    return Reopened(config, data, quadruples, model, objective, pairs)
