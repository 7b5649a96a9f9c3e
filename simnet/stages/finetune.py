"""Fine-tuning: the decoder learns to caption, and its best epoch on the validation images stays."""

import shutil
from dataclasses import replace
from functools import partial
from typing import Any

from data_tools.errors import InputError
from data_tools.features.regions import ImageFeatures
from data_tools.io.progress import warn
from data_tools.text.batching import capacity_of
from data_tools.text.vocabulary import CaptionTable
from simnet import runtime
from simnet.config.commands import FinetuneConfig
from simnet.config.decoding import GuidanceConfig, SearchConfig
from simnet.config.model import DropoutConfig, TopicDropout
from simnet.config.settings import flag, settings_of
from simnet.decoding.generator import CaptionGenerator
from simnet.encoders.loading import Encoder
from simnet.hosts import is_first_process, on_all_hosts, wait_for_all
from simnet.models.weights import weights_of
from simnet.saved.decoders import CAPTIONER, PRETRAINED, RECIPE_KEYS, SavedDecoder
from simnet.saved.features import TRAINED, encode_examples
from simnet.saved.models import read_description
from simnet.saved.runs import RunFolder, run_once, start_run
from simnet.similarity.index import TrainingInputs, build_index
from simnet.stages.adaptation import ADAPTED, Adaptation, sized
from simnet.stages.decoder_init import DecoderInit, check_shape, plan_decoder, plugin_code
from simnet.stages.training_data import TrainingData, load_training_data
from simnet.stages.validation import (
    calibrated,
    validate_captions,
    validate_saved,
    validation_loss,
    warn_if_collapsed,
)
from simnet.training.end_to_end import Pixels, encoder_weights, first_encoder
from simnet.training.loop import OnEpoch, Stage, fit
from simnet.training.objectives import (
    CaptionNetwork,
    caption_batches,
    caption_loss,
    grouped_batches,
)
from simnet.training.self_critical import SelfCritical
from simnet.training.trainer import ImageStore, Metrics, Task

_OF_TRAINING = ("epoch", "step", "loss", "learning_rate", "val_loss")
_NEEDS = dict.fromkeys(vars(GuidanceConfig()), "memory") | {
    "encoder_rate": "train_encoder",
    "self_critical_rate": "self_critical_epochs",
    "extend_vocabulary": "init",
}


@on_all_hosts
def run(config: FinetuneConfig, on_epoch: OnEpoch = None) -> dict[str, Any]:
    """Leave the best captioner in `config.out`, and return the result that run.json records."""
    precision = start_run(config)
    plugin_code(config)  # before any long work
    _warn_of_idle_flags(config)
    init = SavedDecoder.read(config.init, PRETRAINED, CAPTIONER) if config.init else None
    if init:
        check_shape(config, init)
    if config.adapt and not (init and read_description(init.folder)["kind"] == CAPTIONER):
        raise InputError("--adapt needs a finished captioner as --init. Leave the flag out.")
    data = load_training_data(config, precision, init)
    config = sized(config, data) if config.adapt else config
    first = plan_decoder(config, data, config.search, init, config.extend_vocabulary)

    def train(folder: RunFolder) -> dict[str, Any]:
        adaptation = Adaptation(config, data, init, precision) if init and config.adapt else None
        task = build_task(config, data, first, init, precision)
        stages = [(task, config.training), *_last_stage(config, data, first, task)]
        history = fit(stages, folder, on_epoch)
        result = {name: v for name, v in history.best.items() if name not in _OF_TRAINING}
        result |= history.facts(task.model.tower)
        if adaptation:
            return result | adaptation.finish()
        return result | _finish(config, data, precision, result["CIDEr"])

    result = run_once("finetune", config, first.fingerprints, train)
    if result.get("adapted") and is_first_process():
        shutil.rmtree(config.out / ADAPTED, ignore_errors=True)
    return result


def _warn_of_idle_flags(config: FinetuneConfig) -> None:
    settings, defaults = settings_of(config), settings_of(FinetuneConfig())
    for name, needed in _NEEDS.items():
        if settings[name] not in (defaults[name], 0) and settings[needed] == defaults[needed]:
            warn(f"{flag(name)} does nothing without {flag(needed)}")


def _finish(
    config: FinetuneConfig, data: TrainingData, precision: runtime.Precision, plain: float
) -> Metrics:
    """Score the best epoch with its own search, and calibrate its confidence."""
    saved = SavedDecoder.read(config.out, CAPTIONER)
    found = validate_saved(saved, data, config, precision)
    wait_for_all()
    if is_first_process():
        calibrated(saved, found, data, config).write(config.out)
    if _is_slow(config) and saved.index and (own := found.scores.corpus["CIDEr"]) < plain:
        warn(
            f"validation CIDEr is {100 * own:.1f} with the memory, and {100 * plain:.1f} with a "
            "plain search. A memory of few images can mislead: try decoding with --guidance 0 "
            "--consensus 0."
        )
    return found.metrics


def build_task(
    config: FinetuneConfig,
    data: TrainingData,
    first: DecoderInit,
    init: SavedDecoder | None,
    precision: runtime.Precision,
) -> Task[CaptionNetwork]:
    description = first.description
    encoder = None
    if config.train_encoder:
        encoder = first_encoder(str(data.encoder.name), config.extraction.encoder_weights, init)
        description = replace(description, encoder=replace(description.encoder, weights=TRAINED))
    table = CaptionTable.build(data.tokens[: data.training], description.vocabulary, config.text)
    held_out = CaptionTable.build(data.tokens[data.training :], description.vocabulary, config.text)

    beam, memory = SearchConfig() if _is_slow(config) else config.search, {}
    images: ImageStore | ImageFeatures = (
        Pixels(data.examples, encoder.spec) if encoder else data.features
    )
    if init and first.index and first.neighbours:
        memory, images = init.part("memory"), TrainingInputs(first.index, first.neighbours)
    elif config.memory != "none":
        training = data.features[: data.training], data.tokens[: data.training]
        memory = build_index(
            *training, description.vocabulary, config.memory, text_lines=data.training_text
        )
    if description.regions and not encoder:
        images = ImageFeatures(images, data.regions)
    batches = grouped_batches if description.regions else caption_batches

    def validate(network: CaptionNetwork) -> tuple[float, Metrics]:
        decoders, inputs = (
            [network.tower.for_search()],
            [first.index.decoder_input] if first.index else [],
        )
        generator = CaptionGenerator(
            decoders, description.vocabulary, config.text, beam, None, inputs
        )
        found = validate_captions(generator, validation_features(network, data), data, config)
        warn_if_collapsed(list(found.captions.values()))
        loss = validation_loss(generator, found.images, held_out)
        return found.scores.corpus[config.selection_metric], {"val_loss": loss, **found.metrics}

    def save_best(network: CaptionNetwork) -> None:
        decoder = {f"tower.{name}": array for name, array in weights_of(network.tower).items()}
        decoder |= {f"memory.{name}": array for name, array in memory.items()}
        weights = decoder | encoder_weights(network, init) | data.bridge_weights
        used = {name: getattr(config, name) for name in RECIPE_KEYS}
        out = config.out / ADAPTED if config.adapt else config.out
        description.write(out, CAPTIONER, weights, data.training_images, **used)

    return Task(
        model=CaptionNetwork(
            first.build(config.training.seed, precision), encoder, description.grid
        ),
        images=images,
        batches=partial(batches, table, config.training.batch_size),
        layout=lambda batches: capacity_of(batches["targets"]),
        loss=partial(
            caption_loss, config.objective, _dropout(config, first), config.label_smoothing
        ),
        validate=validate,
        save_best=save_best,
        rates=first.rates | {"encoder.": config.encoder_rate},
    )


def _last_stage(
    config: FinetuneConfig, data: TrainingData, first: DecoderInit, task: Task[CaptionNetwork]
) -> list[Stage]:
    if not config.self_critical_epochs:
        return []
    references, vocabulary = data.tokens[: data.training], first.description.vocabulary
    objective = SelfCritical(
        references, vocabulary, config.text.max_length, _dropout(config, first)
    )
    batches = partial(objective.batches, config.training.batch_size)
    task = replace(task, batches=batches, loss=objective.loss, layout=lambda batches: None)
    rate, epochs = config.self_critical_rate, config.self_critical_epochs
    return [(task, replace(config.training, learning_rate=rate, epochs=epochs))]


def _is_slow(config: FinetuneConfig) -> bool:
    return config.search.is_slow(has_memory=config.memory != "none")


def _dropout(config: FinetuneConfig, first: DecoderInit) -> DropoutConfig:
    rates = config.regularisation
    return TopicDropout(**vars(rates), topic_dropout=config.topic_dropout) if first.index else rates


def validation_features(network: CaptionNetwork, data: TrainingData) -> ImageFeatures:
    if network.encoder is None:
        return data.images.take(slice(data.training, None))
    encoder = Encoder(network.encoder, TRAINED, network.tower.precision)
    return encode_examples(encoder, data.validation, network.grid).images
