"""Pretraining on the quadruples: two towers with shared weights, and a head that gives a loss."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from data_tools.errors import InputError
from data_tools.io.progress import warn
from data_tools.io.tensor_files import Tensors
from data_tools.quadruples.files import Quadruples
from data_tools.text.batching import NO_ITEM, Capacity, capacity_of, make_batches, take
from data_tools.text.vocabulary import CaptionTable
from simnet.config.commands import PretrainConfig, RunConfig, TargetConfig
from simnet.config.model import DropoutConfig
from simnet.hosts import divided
from simnet.models.base import Decoder, Forcing
from simnet.models.dropout import NO_DROPOUT, Dropout
from simnet.models.weights import weights_of, with_weights
from simnet.objectives.protocol import Pairs, Pretraining
from simnet.parts.head import Head
from simnet.parts.model import Model, arrays_of
from simnet.saved.model_files import read_weights
from simnet.training.data import TrainingData
from simnet.training.loop import fit
from simnet.training.start import Start
from simnet.training.trainer import Batch, Batches, Metrics, Task, take_images

_VALIDATION_BATCH = 128


@dataclass(frozen=True)
class HeadSpec:
    """What a pretraining objective is built from."""

    width: int
    """That of a tower's vector."""
    cos: Float[np.ndarray, " pairs"]
    """Of all training pairs."""
    psi: Float[np.ndarray, "pairs metrics"]
    """Of all training pairs, from 0 to 1."""
    settings: Any
    """An instance of the dataclass that was registered with the objective, or None."""


class PairBatch(NamedTuple):
    """A batch of quadruples. A few rows at its end may be padding."""

    images: Any
    """Each pair's two images, as the decoder reads them."""
    captions: Int[Array, "pairs 2 steps"]
    """A random caption of each of them, as ids."""
    cos: Float[Array, " pairs"]
    """The cosine of the two images' features."""
    psi: Float[Array, "pairs metrics"]
    """How alike their captions are, by each of `--psi-metrics`."""
    is_real: Bool[Array, " pairs"]
    """False for the padding, whose loss is ignored, and whose towers give zeros."""
    towers: Callable[[Any, Array], Float[Array, "pairs 2 width"]]
    """`towers(images, captions)` gives each tower's vector. The captions may change places."""


class SimilarityNetwork(nnx.Module):
    def __init__(self, tower: Decoder, head: Any, start: int, reads_words: bool) -> None:
        self.tower, self.head = tower, nnx.data(head)
        self.start, self.reads_words = start, reads_words

    def towers(
        self, capacity: Capacity, dropout: Dropout, images: Any, captions: Array
    ) -> Float[Array, "pairs 2 width"]:
        """Both towers are one pass over twice the rows. `dropout` has a seed for each pair."""
        rows = jnp.arange(2 * len(captions))
        dropout = dropout.take(rows // 2).fork(rows % 2)
        images = jax.tree.map(lambda part: part.reshape(len(rows), *part.shape[2:]), images)
        targets = captions.reshape(len(rows), -1)
        reading = self.tower.read(images, Forcing(targets, self.start, capacity, dropout, dropout))
        if self.reads_words:
            vectors = self.tower.mean_word(reading.mean(jax.nn.softmax(reading.logits), len(rows)))
        else:
            vectors = reading.mean(reading.hidden, len(rows))
        return vectors.reshape(len(captions), 2, -1)

    def pairs(self, batch: Batch, capacity: Capacity, dropout: Dropout = NO_DROPOUT) -> PairBatch:
        return PairBatch(
            images=batch["images"],
            captions=batch["targets"],
            cos=batch["cos"],
            psi=batch["psi"],
            is_real=batch["pair"] != NO_ITEM,
            towers=partial(self.towers, capacity, dropout),
        )

    def losses(self, pairs: PairBatch) -> Float[Array, " pairs"]:
        losses = self.head.loss(pairs)
        if jnp.shape(losses) != pairs.cos.shape:
            raise InputError(
                f"A pretraining objective must return a loss for each pair, of shape "
                f"{pairs.cos.shape}, not an array of shape {jnp.shape(losses)}."
            )
        return losses


class HeldOutPairs(NamedTuple):
    """The validation pairs, with all that a network needs to read them."""

    pairs: Pairs
    table: CaptionTable
    images: Any

    def each(self, function: Callable, network: SimilarityNetwork) -> np.ndarray:
        """`function(network, batch)` for every pair, always with the same captions."""
        batches = pair_batches(self.pairs, self.table, _VALIDATION_BATCH, np.random.default_rng(0))
        capacity, network = capacity_of(batches["targets"]), jax.device_put(network)

        def in_steps(steps: slice) -> list[np.ndarray]:
            found = []
            for step in range(len(batches["pair"]))[steps]:
                batch = {name: array[step] for name, array in batches.items()}
                batch["images"] = take_images(self.images, batch["images"])
                found.append(_apply(function, capacity, network, batch))
            return [np.stack(found)]

        (by_step,), is_real = divided(len(batches["pair"]), in_steps), batches["pair"] != NO_ITEM
        return by_step[is_real][np.argsort(batches["pair"][is_real])]


@dataclass(frozen=True)
class TowerObjective:
    name: str
    head: Callable[[HeadSpec, nnx.Rngs], Any] | None = None
    """It makes an `nnx.Module` whose `loss(pairs)` gives a loss for each pair."""

    trains_towers = True

    def fit(self, run: Pretraining, start: Start) -> tuple[Model, dict[str, Any]]:
        config, data = run.config, run.data
        assert run.quadruples is not None
        training, held_out = self.split(config, data, run.quadruples, start.model)
        if not len(held_out.pairs.cos):
            warn("one validation image makes no pair, so the last epoch is kept")
        tower = start.decoder(data, held_out.images, config.training.seed, run.precision)
        network = self.network(config, start.model, tower, training, held_out)

        def validate(network: SimilarityNetwork) -> tuple[float, Metrics]:
            figures = self.validate(network, held_out, config)
            # Choosing the control's epoch by the true ψ would let some of it in.
            return math.nan if config.target.shuffle_targets else -figures["val_loss"], figures

        def as_model(weights: Tensors) -> Model:
            head = Head(self.head_config(config), arrays_of("head", weights))
            return start.model.with_weights(weights).with_parts(head=head)

        task = replace(
            pair_task(network, training, held_out.table, held_out.images, config),
            validate=validate,
            save_best=lambda network: run.folder.write_model(as_model(weights_of(network))),
            rates=start.rates,
        )
        history, best = fit([(task, config.training)], run.folder, run.on_epoch)
        weights = weights_of(best) if best else read_weights(run.folder.path)
        result = {
            "best_epoch": history.best_epoch,
            "training_pairs": len(training.cos),
            "validation_pairs": len(held_out.pairs.cos),
            "seconds": round(history.seconds, 1),
        }
        best = with_weights(network, weights)
        return as_model(weights), result | self.report(best, history.best, training, held_out, run)

    def split(
        self, config: PretrainConfig, data: TrainingData, quadruples: Quadruples, model: Model
    ) -> tuple[Pairs, HeldOutPairs]:
        training, validation = split_pairs(config, quadruples)
        table = model.tokenizer.table(data.captions)
        return training, HeldOutPairs(validation, table, data.decoder_inputs(model))

    def network(
        self,
        config: PretrainConfig,
        model: Model,
        tower: Decoder,
        training: Pairs,
        held_out: HeldOutPairs,
    ) -> SimilarityNetwork:
        options = model.tokenizer.start, config.head.tower_output == "words"
        one_pair = take_images(held_out.images, np.zeros((1, 2), int)), np.zeros((1, 2, 1), "i4")
        vectors = jax.eval_shape(
            lambda network, *pair: network.towers(Capacity(16, 16), NO_DROPOUT, *pair),
            SimilarityNetwork(tower, None, *options),
            *one_pair,
        )
        spec = HeadSpec(vectors.shape[2], training.cos, training.psi, self.settings(config))
        key = jax.random.fold_in(jax.random.key(config.training.seed), 2**31)  # not the decoder's
        return SimilarityNetwork(tower, self.build_head(spec, nnx.Rngs(key)), *options)

    def settings(self, config: PretrainConfig) -> Any:
        return config.settings_of_objective(self.name)

    def build_head(self, spec: HeadSpec, rngs: nnx.Rngs) -> Any:
        assert self.head is not None
        return self.head(spec, rngs)

    def head_config(self, config: PretrainConfig) -> dict[str, Any]:
        return {**asdict(config.head), "outputs": list(config.target.outputs)}

    def validate(
        self, network: SimilarityNetwork, held_out: HeldOutPairs, config: PretrainConfig
    ) -> Metrics:
        if not len(held_out.pairs.cos):
            return {"val_loss": math.nan}
        return {"val_loss": float(held_out.each(SimilarityNetwork.losses, network).mean())}

    def report(
        self,
        network: SimilarityNetwork,
        best_epoch: Metrics,
        training: Pairs,
        held_out: HeldOutPairs,
        run: Pretraining,
    ) -> dict[str, Any]:
        return {"val_loss": best_epoch["val_loss"]}


def split_pairs(config: PretrainConfig, quadruples: Quadruples) -> tuple[Pairs, Pairs]:
    """The training and validation pairs, with the target that `config` asks for."""
    psi = chosen_metrics(quadruples.psi, quadruples.metrics.tolist(), config.target)
    training, validation = (
        Pairs(quadruples.pairs[chosen], quadruples.cos[chosen], psi[chosen])
        for chosen in (~quadruples.is_validation, quadruples.is_validation)
    )
    if config.target.shuffle_targets:
        np.random.default_rng(config.training.seed).shuffle(training.psi)
    return training, validation


def chosen_metrics(
    scores: Float[np.ndarray, "rows metrics"], names: Sequence[str], target: TargetConfig
) -> Float[np.ndarray, "rows outputs"]:
    chosen = scores[:, np.isin(names, target.psi_metrics)]
    return chosen.mean(axis=1, keepdims=True) if target.psi_target == "mean" else chosen


def pair_task(
    network: SimilarityNetwork, pairs: Pairs, table: CaptionTable, images: Any, config: RunConfig
) -> Task[SimilarityNetwork]:
    return Task(
        model=network,
        images=images,
        batches=partial(pair_batches, pairs, table, config.training.batch_size),
        layout=lambda batches: capacity_of(batches["targets"]),
        loss=partial(pair_loss, config.regularisation),
    )


def pair_batches(
    pairs: Pairs, table: CaptionTable, batch_size: int, generator: np.random.Generator
) -> Batches:
    """Each pair once, in a random order of its two images, with a random caption of each."""
    images = generator.permuted(pairs.images, axis=1)
    captions = table.draw(images, generator)
    order = make_batches(table.lengths[captions].sum(axis=1), batch_size, generator)
    rows = {"images": images, "targets": table.targets[captions], "cos": pairs.cos}
    rows |= {"psi": pairs.psi, "pair": np.arange(len(images), dtype=np.int32)}
    return {name: take(array, order) for name, array in rows.items()}


def pair_loss(
    rates: DropoutConfig, network: SimilarityNetwork, batch: Batch, capacity: Capacity
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    pairs = network.pairs(batch, capacity, Dropout(rates, batch["seeds"]))
    losses = jnp.where(pairs.is_real, network.losses(pairs), 0)
    return losses.sum(), pairs.is_real.sum(dtype=jnp.float32)


@partial(jax.jit, static_argnums=(0, 1))
def _apply(function: Callable, capacity: Capacity, network: SimilarityNetwork, batch: Any) -> Array:
    return function(network, network.pairs(batch, capacity))
