"""The paper's network as a finished run of pretrain left it, with the data that it reads."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from data_tools.errors import InputError
from data_tools.quadruples.files import Quadruples, read_quadruples
from simnet import runtime
from simnet.config.commands import PretrainConfig
from simnet.config.settings import checked, settings_of, with_settings
from simnet.models.weights import with_weights
from simnet.objectives.paper import PaperObjective
from simnet.objectives.towers import HeldOutPairs, SimilarityNetwork
from simnet.parts.model import PRETRAINED, under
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
    network: SimilarityNetwork
    held_out: HeldOutPairs


def reopen_paper_network(folder: Path, given: Mapping[str, Any]) -> Reopened:
    """`given` has any flags that say where the data is now."""
    model, recorded = read_model(folder, PRETRAINED), recorded_settings(folder)
    own = checked(PretrainConfig, {n: v for n, v in recorded.items() if n in _OF_THE_NETWORK})
    own |= recorded_data(folder, given) | settings_of(model.text) | settings_of(model.shape)
    config = replace(with_settings(PretrainConfig(), own | dict(given)), is_recorded=True)
    precision = runtime.start(config.runtime)
    data = load_training_data(config, precision, model)
    quadruples = read_quadruples(folder / QUADRUPLES_FILE)
    if [example.name for example in data.examples] != quadruples.names.tolist():
        raise InputError(f"{folder} was pretrained on other images. Name its own --data.")

    objective = PaperObjective("paper")
    training, held_out = objective.split(config, data, quadruples, model)
    network = objective.network(config, model, model.decoder(precision), training, held_out)
    network = with_weights(network, under("head", model.parts["head"].arrays))
    return Reopened(config, data, quadruples, network, held_out)
