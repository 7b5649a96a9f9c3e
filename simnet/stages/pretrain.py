"""Pretraining: from images and their captions to a model that knows how alike two images are."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from data_tools.errors import InputError
from data_tools.quadruples.building import cluster_images, load_quadruples
from data_tools.quadruples.files import Quadruples, read_quadruples
from simnet.config.commands import PretrainConfig
from simnet.hosts import on_all_hosts
from simnet.objectives.pretraining import chosen_objectives
from simnet.objectives.protocol import Pretraining
from simnet.saved.runs import QUADRUPLES_FILE, RunFolder, run_once, start_run
from simnet.stages.first_model import first_model, plugin_code
from simnet.stages.training_data import as_loaded, batch_size_for, load_training_data
from simnet.training.data import TrainingData
from simnet.training.loop import OnEpoch


@on_all_hosts
def run(config: PretrainConfig, on_epoch: OnEpoch = None) -> dict[str, Any]:
    """Leave the model in `config.out`, and return the result that run.json records."""
    precision = start_run(config)
    plugin_code(config)  # this refuses unknown names before any long work
    objectives = chosen_objectives(config.objective)
    trains_towers = objectives[-1].trains_towers

    # The captions, and each image's features from the encoder.
    data = load_training_data(config, precision, with_regions=trains_towers)
    config = as_loaded(config, data).fitted_to_data(batch_size=batch_size_for(config, data))
    start = first_model(config, data)

    def train(folder: RunFolder) -> dict[str, Any]:
        quadruples = None
        if trains_towers:
            quadruples = _from_before_a_stop(folder) or build_quadruples(config, data)
            folder.write_quadruples(quadruples)

        # By default an embedding is fitted to ψ, and then the network learns to judge captions.
        pretraining = Pretraining(config, data, quadruples, precision, folder, on_epoch)
        recipe = {"objective": config.objective, "preset": config.preset}
        model, result = replace(start.model, recipe=recipe), {}
        for objective in objectives:
            model, figures = objective.fit(pretraining, start.with_model(model))
            result.update(figures)

        folder.write_model(replace(model, is_finished=True))
        return result

    return run_once("pretrain", config, start.fingerprints, train)


def build_quadruples(config: PretrainConfig, data: TrainingData) -> Quadruples:
    """k-means on the features, pairs inside and across its clusters, and their cos and ψ."""
    features, settings = data.vectors, config.quadruples
    clusters = cluster_images(features, data.training, settings)
    names, captions = [example.name for example in data.examples], data.captions.words
    return load_quadruples(names, features, captions, data.training, clusters, settings)


def _from_before_a_stop(folder: RunFolder) -> Quadruples | None:
    if folder.state_file.exists():
        with suppress(InputError):
            return read_quadruples(folder.path / QUADRUPLES_FILE)
    return None
