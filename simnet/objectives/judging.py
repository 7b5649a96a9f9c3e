"""Pretraining the network as a judge: the two towers of each quadruple swap their captions.

A tower reads one image with a caption of the other. Its target is that caption's scores against
the first image's references, which are the terms that ψ averages.
"""

import math
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, Int

from data_tools.io.progress import say
from data_tools.io.tensor_files import Tensors
from data_tools.metrics import Frequencies, PairScorer
from data_tools.quadruples.files import PSI_METRICS
from data_tools.text.batching import NO_ITEM, Capacity, capacity_of, make_batches, take
from data_tools.text.vocabulary import NO_WORD, CaptionTable
from simnet.config.commands import PretrainConfig, TargetConfig
from simnet.config.model import DropoutConfig
from simnet.judge.network import JudgedCaptions, JudgedImages, JudgeHead, JudgeNetwork
from simnet.judge.part import Judge, heaviest
from simnet.models.base import Decoder, Forcing
from simnet.models.dropout import Dropout
from simnet.models.weights import weights_of, with_weights
from simnet.objectives.paper import errors_in_psi, psi_report
from simnet.objectives.protocol import Pairs, Pretraining
from simnet.objectives.towers import chosen_metrics, split_pairs
from simnet.parts.model import Model, arrays_of
from simnet.parts.roles import FEWEST_IMAGES_TO_SHARE
from simnet.retrieval.distilled import MOST_PHRASES
from simnet.retrieval.phrases import Phrases
from simnet.saved.model_files import read_weights
from simnet.training.data import TrainingData
from simnet.training.loop import fit
from simnet.training.start import Start
from simnet.training.trainer import Batch, Batches, Metrics, Task, take_images

# This was chosen on Flickr8k's validation images.
_IMAGE_RATE = 10.0  # of --learning-rate, for the layers that predict phrases
_PHRASES_OF_AN_IMAGE, _SAMPLE = 256, 2000
_MOST_VALIDATION_PAIRS, _CAPTIONS_OF_A_PAIR = 1000, 5


class _Images(NamedTuple):
    """A batch's images, with the phrases of their references."""

    judged: JudgedImages
    phrases: Int[Any, "images listed"]
    weights: Float[Any, "images listed"]


class JudgeObjective:
    """The model gets the tower as its decoder, and the whole network as its judge."""

    trains_towers = True

    def fit(self, run: Pretraining, start: Start) -> tuple[Model, dict[str, Any]]:
        config, data, training_set = run.config, run.data, run.data.training_set
        assert run.quadruples is not None
        training, validation = split_pairs(config, run.quadruples)
        validation = self.scored_pairs(validation)
        say(f"Training the network to judge captions, on {len(training.cos):,} quadruples")

        phrases, captions = Phrases.fit(
            training_set.captions.words, data.text.min_count, FEWEST_IMAGES_TO_SHARE, MOST_PHRASES
        )
        judge = Judge.untrained(start.model, phrases, config.target.outputs)
        table = judge.table(training_set.captions)
        teacher = _Teacher(config, data, CaptionTable(table.targets, captions.image_starts))
        of_images = heaviest(phrases.of_images(captions)[teacher.references], _PHRASES_OF_AN_IMAGE)
        inputs = data.decoder_inputs(start.model)
        images = _Images(JudgedImages(inputs, data.vectors), *of_images)
        tower = start.decoder(data, inputs, config.training.seed, run.precision)
        network = _first_network(tower, judge, images, table, training, run)

        def as_model(weights: Tensors) -> Model:
            return start.model.with_weights(weights).with_parts(judge=judge.with_weights(weights))

        @lru_cache(maxsize=1)
        def predicted(network: JudgeNetwork) -> np.ndarray:
            return self.predict(as_model(weights_of(network)), data, validation, config)

        def validate(network: JudgeNetwork) -> tuple[float, Metrics]:
            figures = errors_in_psi(predicted(network), validation, config)
            # Choosing the control's epoch by the true ψ would let some of it in.
            return math.nan if config.target.shuffle_targets else -figures["val_loss"], figures

        task = Task(
            model=network,
            images=images,  # type: ignore[arg-type]
            batches=partial(teacher.batches, training, table),
            layout=lambda batches: capacity_of(batches["targets"]),
            loss=partial(_loss, config.regularisation, start.model.tokenizer.start),
            validate=validate,
            save_best=lambda network: run.folder.write_model(as_model(weights_of(network))),
            rates=start.rates | {"head.image": _IMAGE_RATE, "head.phrases": _IMAGE_RATE},
        )
        history, best = fit([(task, config.training)], run.folder, run.on_epoch)
        if best is None:  # it came before a stop
            stored = arrays_of("judge.network", read_weights(run.folder.path))
            best = with_weights(network, stored)
        result = {
            "best_epoch": history.best_epoch,
            "training_pairs": len(training.cos),
            "validation_pairs": len(validation.cos),
            "seconds": round(history.seconds, 1),
        }
        report = psi_report(predicted(best), training, validation, run)
        return as_model(weights_of(best)), result | report

    def scored_pairs(self, validation: Pairs) -> Pairs:
        """Each costs ten captions, so only some validation pairs are scored."""
        step = -(-len(validation.cos) // _MOST_VALIDATION_PAIRS) or 1
        return Pairs(*(column[::step] for column in vars(validation).values()))

    def predict(
        self, model: Model, data: TrainingData, pairs: Pairs, config: PretrainConfig
    ) -> Float[np.ndarray, "pairs metrics"]:
        """ψ, as the mean of the judge's scores for each image with the other's captions."""
        if not len(pairs.cos):
            return pairs.psi
        texts = (data.captions.texts[image] for image in pairs.images[:, ::-1].ravel())
        swapped = [[own[n % len(own)] for n in range(_CAPTIONS_OF_A_PAIR)] for own in texts]
        scores = model.playing(Judge)["judge"].predict(
            model.see(data.images.take(pairs.images.ravel())), swapped
        )
        return scores.reshape(len(pairs.cos), -1, scores.shape[2]).mean(axis=1)


class _Teacher:
    """It draws a caption for each tower, and scores it against that tower's references."""

    def __init__(self, config: PretrainConfig, data: TrainingData, table: CaptionTable) -> None:
        words = data.training_set.captions.words
        self._scorer, self._table = PairScorer(words, Frequencies.count(words)), table
        self._target: TargetConfig = config.target
        self._batch_size = config.training.batch_size
        self.references = np.arange(data.training)
        """For each image, the one whose captions it is scored against."""
        if config.target.shuffle_targets:
            np.random.default_rng(config.training.seed).shuffle(self.references)

    def batches(
        self, pairs: Pairs, captions: JudgedCaptions, generator: np.random.Generator
    ) -> Batches:
        images, table = pairs.images, self._table
        drawn = table.draw(images[:, ::-1], generator)
        scores = self._scorer.score_captions(drawn.ravel(), self.references[images].ravel())
        scores = chosen_metrics(scores, PSI_METRICS, self._target).reshape(*images.shape, -1)
        order = make_batches(table.lengths[drawn].sum(axis=1), self._batch_size, generator)
        rows = {"images": images, "scores": scores, "pair": np.arange(len(images), dtype="i4")}
        rows |= {name: column[drawn] for name, column in captions._asdict().items()}
        return {name: take(array, order) for name, array in rows.items()}


def _loss(
    rates: DropoutConfig, start: int, network: JudgeNetwork, batch: Batch, capacity: Capacity
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Cross-entropy of the scores, which are mostly near 0, and of each image's phrases."""
    towers = jnp.arange(2 * len(batch["pair"]))
    dropout = Dropout(rates, batch["seeds"]).take(towers // 2).fork(towers % 2)
    both = batch["images"], batch["scores"], [batch[name] for name in JudgedCaptions._fields]
    images, scores, columns = jax.tree.map(lambda x: x.reshape(len(towers), *x.shape[2:]), both)
    captions = JudgedCaptions(columns[0], *(column.clip(0) for column in columns[1:]))
    forcing = Forcing(captions.targets, start, capacity, dropout, dropout)
    logits, log_shares = network(images.judged, captions, forcing)

    of_scores = optax.sigmoid_binary_cross_entropy(logits, scores.clip(0, 1)).sum(axis=1)
    weights = images.weights / images.weights.sum(axis=1, keepdims=True).clip(1e-9)
    of_phrases = -(weights * jnp.take_along_axis(log_shares, images.phrases, axis=1)).sum(axis=1)
    is_real = (batch["pair"] != NO_ITEM).repeat(2)
    return jnp.where(is_real, of_scores + of_phrases, 0).sum(), is_real.sum(dtype=jnp.float32)


def _first_network(
    tower: Decoder,
    judge: Judge,
    images: _Images,
    captions: JudgedCaptions,
    pairs: Pairs,
    run: Pretraining,
) -> JudgeNetwork:
    """It starts by giving every image the usual phrases, and a caption more for matching them."""
    config, vectors, listed = run.config, run.data.training_set.vectors, judge.phrases.listed
    key = jax.random.fold_in(jax.random.key(config.training.seed), 2**31)  # not the decoder's
    sizes = vectors.shape[1], len(listed.words), _width(tower, images), config.head.head_size
    head = JudgeHead(*sizes, pairs.psi.shape[1], run.precision, nnx.Rngs(key))

    usual = np.bincount(images.phrases.ravel(), images.weights.ravel(), len(listed.words) + 1)
    log_shares = np.log((usual + 1e-6) / (usual + 1e-6).sum()).astype(np.float32)
    orders = np.append(0, (listed.words != NO_WORD).sum(axis=1) - 1).astype(np.int32)
    length = np.array([captions.lengths.mean(), captions.lengths.var()], np.float32)
    head = with_weights(head, {"orders": orders, "usual_length": length})
    sample = JudgedCaptions(*(each[:: len(each) // _SAMPLE + 1] for each in captions))
    measures = np.asarray(jax.jit(JudgeHead.measures)(head, log_shares[None], sample))
    deviation, mean = measures.std(axis=0).clip(0.1), pairs.psi.mean(axis=0).clip(1e-4, 1 - 1e-4)
    direct = np.zeros(head.direct.shape, np.float32)
    direct[-2:] = deviation[-2:, None]  # the odds are then the whole match times the length's fit
    first = {
        "mean": vectors.mean(axis=0, dtype=np.float64),
        "phrases.bias": log_shares,
        "phrases.kernel": 0.3 * head.phrases.kernel[...],
        "measure_mean": measures.mean(axis=0),
        "measure_deviation": deviation,
        "output.bias": np.log(mean / (1 - mean)),
        "direct": direct,
    }
    return JudgeNetwork(tower, with_weights(head, {n: np.float32(a) for n, a in first.items()}))


def _width(tower: Decoder, images: _Images) -> int:
    """That of a tower's vector."""

    def read(tower: Decoder, inputs: Any) -> Array:
        return tower.read(inputs, Forcing(jnp.zeros((1, 1), int), 0, Capacity(16, 16))).hidden

    return jax.eval_shape(read, tower, take_images(images.judged.inputs, np.zeros(1, int))).shape[1]
