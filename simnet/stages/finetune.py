"""Fine-tuning: the decoder learns to caption, and its best epoch on the validation images stays."""

import math
from dataclasses import replace
from typing import Any

from data_tools.errors import InputError
from data_tools.io.progress import say
from data_tools.text.batching import CAPTIONS_IN_A_ROW
from simnet.config.commands import VALIDATION_LOSS, FinetuneConfig
from simnet.hosts import on_all_hosts
from simnet.objectives.captioning import CaptionNetwork, captioning_task
from simnet.objectives.end_to_end import encoder_to_train
from simnet.objectives.self_critical import self_critical_stages
from simnet.parts.model import CAPTIONER, Model
from simnet.parts.roles import InputSource
from simnet.saved.model_files import read_weights
from simnet.saved.models import PARTS
from simnet.saved.recorded import starting_model
from simnet.saved.runs import ADAPTED_FOLDER, RunFolder, run_once, start_run, unfinished_run
from simnet.stages.adaptation import Adaptation, sized
from simnet.stages.first_model import check_fits, first_model, plugin_code
from simnet.stages.scoring import check_selection_metric
from simnet.stages.training_data import as_loaded, batch_size_for, load_training_data
from simnet.stages.tuning import with_best_search
from simnet.stages.validation import Validator
from simnet.training.data import TrainingData
from simnet.training.loop import OnEpoch, fit
from simnet.training.start import Start

_FEWEST_IMAGES_TO_SCORE = 10
_STEPS_FOR_ADAPTERS, _MOST_EPOCHS_FOR_ADAPTERS = 250, 3


@on_all_hosts
def run(config: FinetuneConfig, on_epoch: OnEpoch = None) -> dict[str, Any]:
    """Leave the best captioner in `config.out`, and return the result that run.json records."""
    precision = start_run(config)
    plugin_code(config)  # this refuses unknown names before any long work
    init = starting_model(config)  # usually the tower that pretraining left
    if init:
        check_fits(config, init)
    _say_start(config, init)

    # The captions, and each image's features from the encoder.
    data = load_training_data(config, precision, init)
    config = fitted_to_data(config, data)
    start = first_model(config, data, init)
    validator = Validator(config, data, precision)

    def train(folder: RunFolder) -> dict[str, Any]:
        adaptation = Adaptation(config, validator, init, folder) if init and config.adapt else None
        untrained = with_requested_parts(start.model, config, data, init)
        model, facts = train_decoder(start.with_model(untrained), validator, folder, on_epoch)
        if adaptation:
            return facts | adaptation.keep_the_better(model)

        # The validation images choose how much the guides and rerankers count in the beam search.
        tuned = with_best_search(without_captions(model, config), validator, config.left_open)
        folder.write_model(validator.calibrated(tuned.model, tuned.validation))
        return tuned.validation.metrics | tuned.facts | facts

    return run_once("finetune", config, start.fingerprints, train, init)


def fitted_to_data(config: FinetuneConfig, data: TrainingData) -> FinetuneConfig:
    """Settings that were not given get values that suit the data's size."""
    config = as_loaded(config, data)
    if (count := len(data.validation)) < _FEWEST_IMAGES_TO_SCORE:
        config = config.fitted_to_data(selection_metric=VALIDATION_LOSS)
    if config.selection_metric == VALIDATION_LOSS:
        say(f"The loss on the validation images, of which there are {count:,}, chooses the epoch")
    elif not config.is_recorded:
        if count < 2:
            raise InputError("A score needs two validation images. Leave --selection-metric out.")
        check_selection_metric(config.selection_metric, data.validation, data.text.tokens)
    if config.model.is_pretrained:
        steps = data.training * CAPTIONS_IN_A_ROW / config.training.batch_size
        epochs = min(math.ceil(_STEPS_FOR_ADAPTERS / steps), _MOST_EPOCHS_FOR_ADAPTERS)
        config = config.fitted_to_data(epochs=epochs)
    if config.adapt:
        return sized(config, data)
    return config.fitted_to_data(batch_size=batch_size_for(config, data))


def with_requested_parts(
    model: Model, config: FinetuneConfig, data: TrainingData, init: Model | None
) -> Model:
    """With the run's search, and the guides and rerankers that its settings ask for."""
    for kind in PARTS.values():
        if not (model.reads and issubclass(kind, InputSource)):  # the decoder keeps its own
            model = model.with_parts(**kind.requested(config, data.training_set))
    recipe = {"objective": config.objective, "selection_metric": config.selection_metric}
    if init:
        recipe["start"] = init.kind
    return replace(model, search=config.search, recipe=recipe)


def without_captions(model: Model, config: FinetuneConfig) -> Model:
    """The decoder trained on the neighbours' own captions. It now gets what predicts those."""
    if (source := model.input_source) and model.reads and config.index == "distilled":
        return model.with_parts(**{model.reads: source.shareable(is_read_by_decoder=True)})
    return model


def train_decoder(
    start: Start, validator: Validator, folder: RunFolder, on_epoch: OnEpoch
) -> tuple[Model, dict[str, Any]]:
    """By cross-entropy, and then by any self-critical epochs. Returns the best epoch's model."""
    config, data = validator.config, validator.data
    model, encoder = encoder_to_train(start.model, config)
    subfolder = ADAPTED_FOLDER if config.adapt else "."

    def save_best(network: CaptionNetwork) -> None:
        folder.write_model(model.with_weights(network.stored_weights()), subfolder)

    task = captioning_task(config, data, start, encoder, validator.precision)
    task = replace(task, validate=validator.of_each_epoch(model), save_best=save_best)
    stages = [(task, config.training), *self_critical_stages(config, data, model, task)]
    history, best = fit(stages, folder, on_epoch)

    # The best epoch is on disk alone if the run was stopped after it.
    weights = best.stored_weights() if best else read_weights(folder.path / subfolder)
    return replace(model.with_weights(weights), is_finished=True), history.facts(task.model.tower)


def _say_start(config: FinetuneConfig, init: Model | None) -> None:
    if config.model.is_pretrained and not (init and init.weights):
        say(f"Training adapters and the connector of {config.model.decoder}")
    elif not init:
        say("Starting from random weights")
    if not init:
        return
    brought = ["its decoder's weights"] if init.weights else []
    brought += [f"its {name}" for name in init.inherited_parts]
    state = "unfinished " if unfinished_run(init.folder, init.is_finished) else ""
    kind = "captioner" if init.kind == CAPTIONER else "pretrained model"
    listed = " and ".join(filter(None, [", ".join(brought[:-1]), brought[-1]]))
    say(f"Starting from the {state}{kind} in {config.init}, with {listed}")
