"""Pretraining: from features and captions to a model that predicts ψ."""

import math
import time
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from flax import nnx

from data_tools.errors import InputError
from data_tools.io.progress import say, warn
from data_tools.metrics import Frequencies
from data_tools.quadruples.building import QuadrupleConfig, load_quadruples
from data_tools.quadruples.files import Quadruples, write_quadruples
from data_tools.text.batching import capacity_of
from data_tools.text.vocabulary import CaptionTable
from simnet import runtime
from simnet.config.commands import FinetuneConfig, PretrainConfig
from simnet.config.decoding import SearchConfig
from simnet.config.files import read_preset
from simnet.config.model import HeadConfig
from simnet.config.settings import flag, settings_of
from simnet.hosts import on_all_hosts
from simnet.models.weights import weights_of
from simnet.saved.decoders import PRETRAINED
from simnet.saved.runs import RunFolder, run_once, start_run
from simnet.similarity.index import NeighbourIndex, build_index
from simnet.similarity.neighbours import embed
from simnet.similarity.network import SimilarityNetwork
from simnet.similarity.pairs import Pairs, pair_batches, predict, predict_from_cos, similarity_loss
from simnet.similarity.validation import judge_embeddings
from simnet.stages.decoder_init import DecoderInit, plan_decoder, plugin_code
from simnet.stages.training_data import TrainingData, load_training_data
from simnet.training.loop import OnEpoch, fit
from simnet.training.trainer import Metrics, Task

QUADRUPLES_FILE = "quadruples.npz"

_ONLY_FOR_TOWERS = (
    "epochs",
    "patience",
    "tensorboard",
    "psi_metrics",
    "psi_target",
    *vars(QuadrupleConfig()),
    *vars(HeadConfig()),
)
_MOST_VALIDATION_IMAGES = 2000


@on_all_hosts
def run(
    config: PretrainConfig, on_epoch: OnEpoch = None, in_ablation: bool = False
) -> dict[str, Any]:
    """Leave the model in `config.out`, and return the result that run.json records."""
    precision = start_run(config)
    plugin_code(config)  # before any long work
    if read_preset(config.preset, FinetuneConfig).get("from_scratch") and not in_ablation:
        warn(
            f"finetune --preset {config.preset} trains from scratch, and needs no pretraining. "
            f"It starts from this model only with --init {config.out}"
        )
    data = load_training_data(config, precision)
    first = plan_decoder(config, data, SearchConfig())
    train = partial(_OBJECTIVES[config.objective], config, data, first, precision, on_epoch)
    return run_once("pretrain", config, first.fingerprints, train)


def quadruples_for(config: PretrainConfig, data: TrainingData) -> Quadruples:
    names = [example.name for example in data.examples]
    return load_quadruples(names, data.features, data.tokens, data.training, config.quadruples)


def _train_towers(
    config: PretrainConfig,
    data: TrainingData,
    first: DecoderInit,
    precision: runtime.Precision,
    on_epoch: OnEpoch,
    folder: RunFolder,
) -> dict[str, Any]:
    quadruples = quadruples_for(config, data)
    if folder.writes:
        write_quadruples(folder.path / QUADRUPLES_FILE, quadruples)
    if not quadruples.is_validation.any():
        warn("one validation image makes no pair, so the last epoch is kept")
    task = build_task(config, data, first, quadruples, precision)
    history = fit([(task, config.training)], folder, on_epoch)

    training, validation = split_pairs(quadruples, config)
    baselines = {
        "cos": predict_from_cos(training, validation.cos, config.head.head_size),
        "mean": training.psi.mean(axis=0, dtype=np.float64),
    }
    errors = {name: _errors(guess, validation, config) for name, guess in baselines.items()}
    if history.best["val_error"] > errors["cos"]["all"] and not config.target.shuffle_targets:
        steps = config.training.epochs * math.ceil(len(training.cos) / config.training.batch_size)
        warn(
            f"after {steps:,} steps, the network predicts ψ worse than cos alone does. "
            "Fine-tuning works all the same, but don't expect a gain. "
            "--preset simnet makes better use of ψ."
        )
    return {
        "best_epoch": history.best_epoch,
        "training_pairs": len(training.cos),
        "validation_pairs": len(validation.cos),
        "seconds": round(history.seconds, 1),
        "errors": {"network": history.best["val_errors"], **errors},
    }


def _fit_embedding(
    config: PretrainConfig,
    data: TrainingData,
    first: DecoderInit,
    precision: runtime.Precision,
    on_epoch: OnEpoch,
    folder: RunFolder,
) -> dict[str, Any]:
    """It is solved in closed form, so its one epoch has no steps, and no decoder is trained."""
    settings, defaults = settings_of(config), settings_of(PretrainConfig())
    for name in _ONLY_FOR_TOWERS:
        if settings[name] != defaults[name]:
            warn(f"{flag(name)} does nothing with --objective embedding")
    if (count := data.training) < 2:
        raise InputError("--objective embedding needs two or more training images.")
    began, captions = time.monotonic(), data.tokens[:count]
    if config.target.shuffle_targets:
        captions = [
            captions[n] for n in np.random.default_rng(config.training.seed).permutation(count)
        ]
    say(f"Fitting an embedding to ψ over all pairs of {count:,} images")
    tensors = build_index(
        data.features[:count], captions, data.vocabulary, "learned", for_decoder=True
    )

    held_out = slice(count, count + _MOST_VALIDATION_IMAGES)
    embeddings = {
        "network": NeighbourIndex(tensors, data.vocabulary).embed(data.features[held_out]),
        "cos": embed(data.features[held_out], tensors["mean"], None),
    }
    result: Any = judge_embeddings(embeddings, data.tokens[held_out], Frequencies.count(captions))
    row = {"epoch": 1, **_error_figures(result["errors"]["network"])}
    folder.write_metrics([row])
    if folder.writes:
        description = replace(first.description, topics=tensors["topics"].shape[1])
        weights = {f"memory.{name}": array for name, array in tensors.items()}
        used = {"objective": config.objective, "preset": config.preset}
        description.write(
            config.out, PRETRAINED, weights | data.bridge_weights, data.training_images, **used
        )
    if on_epoch:
        on_epoch(row)
    facts = {"best_epoch": 1, "training_pairs": count * (count - 1) // 2}
    return facts | result | {"seconds": round(time.monotonic() - began, 1)}


_OBJECTIVES = {"paper": _train_towers, "embedding": _fit_embedding}


def build_task(
    config: PretrainConfig,
    data: TrainingData,
    first: DecoderInit,
    quadruples: Quadruples,
    precision: runtime.Precision,
) -> Task[SimilarityNetwork]:
    training, validation = split_pairs(quadruples, config)
    table = CaptionTable.build(data.tokens, data.vocabulary, config.text)

    def validate(network: SimilarityNetwork) -> tuple[float, Metrics]:
        errors = _errors(predict(network, validation, table, data.images), validation, config)
        # Choosing the control's epoch by the true ψ would let some of it in.
        selection_score = math.nan if config.target.shuffle_targets else -errors["all"]
        return selection_score, _error_figures(errors)

    def save_best(network: SimilarityNetwork) -> None:
        head = {**asdict(config.head), "outputs": config.target.outputs}
        first.description.write(
            config.out,
            PRETRAINED,
            weights_of(network) | data.bridge_weights,
            data.training_images,
            head=head,
        )

    seed = config.training.seed
    rngs = nnx.Rngs(jax.random.fold_in(jax.random.key(seed), 2**31))  # apart from the decoder's
    decoder = first.build(seed, precision)
    return Task(
        model=SimilarityNetwork(decoder, config.head, training.cos, training.psi, rngs),
        images=data.features if data.regions is None else data.images,
        batches=partial(pair_batches, training, table, config.training.batch_size),
        layout=lambda batches: capacity_of(batches["targets"]),
        loss=partial(similarity_loss, config.regularisation),
        validate=validate,
        save_best=save_best,
        rates=first.rates,
    )


def _error_figures(errors: dict[str, float]) -> Metrics:
    return {"val_loss": errors["all"], "val_error": errors["all"], "val_errors": errors}


def _errors(predicted: np.ndarray, pairs: Pairs, config: PretrainConfig) -> dict[str, float]:
    """The mean squared error of each output, and of all."""
    squares, outputs = np.square(predicted - pairs.psi, dtype=np.float64), config.target.outputs
    means = squares.mean(axis=0) if len(squares) else np.full(len(outputs), math.nan)
    return {"all": float(means.mean()), **dict(zip(outputs, means.tolist(), strict=True))}


def split_pairs(quadruples: Quadruples, config: PretrainConfig) -> tuple[Pairs, Pairs]:
    """The training and validation pairs, with the target that `config` asks for."""
    psi = quadruples.psi[:, np.isin(quadruples.metrics, config.target.psi_metrics)]
    if config.target.psi_target == "mean":
        psi = psi.mean(axis=1, keepdims=True)
    training, validation = (
        Pairs(quadruples.pairs[chosen], quadruples.cos[chosen], psi[chosen])
        for chosen in (~quadruples.is_validation, quadruples.is_validation)
    )
    if config.target.shuffle_targets:
        np.random.default_rng(config.training.seed).shuffle(training.psi)
    return training, validation
