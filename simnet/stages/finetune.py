"""Fine-tuning: the tower learns to caption, and the epoch with the best validation CIDEr stays."""

from dataclasses import replace
from functools import partial
from typing import Any

from flax import nnx

from data_tools.batching import capacity
from data_tools.caption_table import CaptionTable
from data_tools.errors import InputError
from data_tools.neighbours.memory import remember
from data_tools.progress import say, warn
from simnet import runtime
from simnet.decoding.config import BeamConfig
from simnet.decoding.writer import Writer
from simnet.models.weights import weights_of
from simnet.saved_tower import CAPTIONER, PRETRAINED, SavedTower
from simnet.stages.configs import FinetuneConfig
from simnet.stages.corpus import Corpus, load_corpus
from simnet.stages.end_to_end import Pixels, encoder_weights, first_encoder, validation_features
from simnet.stages.ensembles import writer_for
from simnet.stages.first_tower import FirstTower, check_shape, plan_tower
from simnet.stages.model_features import TRAINED, features_for
from simnet.stages.validation import validate_captions
from simnet.training.captioning import CaptionNetwork, caption_loss, deal_captions
from simnet.training.loop import Stage, fit
from simnet.training.run_folder import open_run
from simnet.training.self_critical import SelfCritical
from simnet.training.task import Metrics, Task


def run(config: FinetuneConfig) -> dict[str, Any]:
    """Leave the best captioner in `config.out`, and return the result that run.json records."""
    if config.train_encoder and config.extraction.features:
        raise InputError("--train-encoder learns from the images, so leave --features out.")
    if config.init and config.init.resolve() == config.out.resolve():
        raise InputError(f"--init and --out are both {config.out}. Choose another --out.")
    runtime.join_hosts(config.hosts)
    precision = runtime.start(config.runtime)
    init = SavedTower.read(config.init, PRETRAINED, CAPTIONER) if config.init else None
    if init:
        check_shape(config, init)
    corpus = load_corpus(config, precision, init)
    first = plan_tower(config, corpus, config.beam, init, config.extend_vocabulary)
    writes = runtime.is_first_process()
    with open_run(config.out, "finetune", config, first.fingerprints, writes=writes) as folder:
        if folder.result is not None:
            say(f"{config.out} is finished already")
            return folder.result
        task = build_task(config, corpus, first, init, precision)
        history = fit([(task, config.training), *_last_stage(config, corpus, first, task)], folder)
        result = {name: v for name, v in history.best.items() if name not in ("epoch", "loss")}
        if _is_slow(config) and writes:
            saved = SavedTower.read(config.out, CAPTIONER)
            features = corpus.features[corpus.training :]
            if config.train_encoder:
                features = features_for(
                    saved, corpus.validation, config.extraction, precision
                ).values
            result = validate_captions(
                writer_for([saved], precision), features, corpus, config.text
            )
            if config.memory != "none" and result["CIDEr"] < history.best["CIDEr"]:
                warn(
                    f"validation CIDEr is {100 * result['CIDEr']:.1f} with the memory, and "
                    f"{100 * history.best['CIDEr']:.1f} with a plain search. A memory of few "
                    "images can mislead: try decoding with --guidance 0 --consensus 0."
                )
        weights = weights_of(task.model.tower, nnx.Param).values()
        return folder.finish(
            {
                **result,
                "best_epoch": history.best_epoch,
                "parameters": sum(array.size for array in weights),
                "seconds": round(history.seconds, 1),
            }
        )


def build_task(
    config: FinetuneConfig,
    corpus: Corpus,
    first: FirstTower,
    init: SavedTower | None,
    precision: runtime.Precision,
) -> Task[CaptionNetwork]:
    description = first.description
    encoder = first_encoder(config, corpus, init) if config.train_encoder else None
    if encoder:
        description = replace(description, encoder=replace(description.encoder, weights=TRAINED))
    table = CaptionTable.build(
        corpus.tokens[: corpus.training], description.vocabulary, config.text
    )

    beam, memory = BeamConfig() if _is_slow(config) else config.beam, {}
    if config.memory != "none":
        training = corpus.features[: corpus.training], corpus.tokens[: corpus.training]
        memory = remember(*training, description.vocabulary, config.memory)

    def validate(network: CaptionNetwork) -> tuple[float, Metrics]:
        writer = Writer([network.tower], description.vocabulary, config.text, beam)
        metrics = validate_captions(
            writer, validation_features(network, corpus), corpus, config.text
        )
        return metrics["CIDEr"], metrics

    def keep(network: CaptionNetwork) -> None:
        tower = {f"tower.{name}": array for name, array in weights_of(network.tower).items()}
        tower |= {f"memory.{name}": array for name, array in memory.items()}
        weights = tower | encoder_weights(network, init)
        description.write(config.out, CAPTIONER, weights, memory=config.memory)

    return Task(
        model=CaptionNetwork(first.build(config.training.seed, precision), encoder),
        images=Pixels(corpus.examples, encoder.spec.image_size) if encoder else corpus.features,
        batches=partial(deal_captions, table, config.training.batch_size),
        layout=lambda batches: capacity(batches["targets"]),
        loss=partial(caption_loss, config.regularisation, config.label_smoothing),
        validate=validate,
        keep=keep,
        rates=first.rates | {"encoder.": config.encoder_rate},
    )


def _last_stage(
    config: FinetuneConfig, corpus: Corpus, first: FirstTower, task: Task[CaptionNetwork]
) -> list[Stage]:
    if not config.self_critical_epochs:
        return []
    references, vocabulary = corpus.tokens[: corpus.training], first.description.vocabulary
    objective = SelfCritical(references, vocabulary, config.text.max_length, config.regularisation)
    batches = partial(objective.batches, config.training.batch_size)
    task = replace(task, batches=batches, loss=objective.loss, layout=lambda batches: None)
    rate, epochs = config.self_critical_rate, config.self_critical_epochs
    return [(task, replace(config.training, learning_rate=rate, epochs=epochs))]


def _is_slow(config: FinetuneConfig) -> bool:
    """Whether epochs are compared by the default search, since the model's own takes longer."""
    return config.memory != "none" or config.beam.beam_size > BeamConfig.beam_size
