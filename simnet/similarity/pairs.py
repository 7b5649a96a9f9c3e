"""Pretraining's objective: the mean squared error between the network's output and ψ."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, Int

from data_tools.features.regions import ImageFeatures
from data_tools.text.batching import NO_ITEM, Capacity, capacity_of, make_batches, take
from data_tools.text.vocabulary import CaptionTable
from simnet.config.model import DropoutConfig
from simnet.hosts import divided
from simnet.models.dropout import Dropout
from simnet.models.weights import weights_of, with_weights
from simnet.similarity.network import SimilarityHead, SimilarityNetwork

_VALIDATION_BATCH = 128
_BASELINE_STEPS, _BASELINE_BATCH, _BASELINE_RATE = 2000, 256, 1e-2


@dataclass(frozen=True)
class Pairs:
    images: Int[np.ndarray, "pairs 2"]
    cos: Float[np.ndarray, " pairs"]
    psi: Float[np.ndarray, "pairs metrics"]


def pair_batches(
    pairs: Pairs, table: CaptionTable, batch_size: int, generator: np.random.Generator
) -> dict[str, np.ndarray]:
    """Each pair once, in a random order of its two images, with a random caption of each."""
    images = generator.permuted(pairs.images, axis=1)
    captions = table.draw(images, generator)
    order = make_batches(table.lengths[captions].sum(axis=1), batch_size, generator)
    rows = {"images": images, "targets": table.targets[captions], "cos": pairs.cos}
    rows |= {"psi": pairs.psi, "pair": np.arange(len(images), dtype=np.int32)}
    return {name: take(array, order) for name, array in rows.items()}


def similarity_loss(
    rates: DropoutConfig, network: SimilarityNetwork, batch: dict[str, Array], capacity: Capacity
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    dropout = Dropout(rates, batch["seeds"])
    predicted = network(batch["images"], batch["targets"], batch["cos"], capacity, dropout)
    real = batch["pair"] != NO_ITEM
    errors = jnp.square(predicted - batch["psi"]).mean(axis=1)
    return jnp.where(real, errors, 0).sum(), real.sum(dtype=jnp.float32)


def predict(
    network: SimilarityNetwork,
    pairs: Pairs,
    table: CaptionTable,
    features: ImageFeatures,
) -> Float[np.ndarray, "pairs metrics"]:
    """Always from the same captions, so that epochs can be compared."""
    predicted = np.empty_like(pairs.psi)
    if not len(predicted):
        return predicted
    batches = pair_batches(pairs, table, _VALIDATION_BATCH, np.random.default_rng(0))
    capacity, network = capacity_of(batches["targets"]), jax.device_put(network)

    def in_steps(steps: slice) -> list[np.ndarray]:
        inputs = zip(*(batches[name][steps] for name in ("images", "targets", "cos")), strict=True)
        return [np.stack([_predict(network, features.take(n), *x, capacity) for n, *x in inputs])]

    (by_step,), real = divided(len(batches["pair"]), in_steps), batches["pair"] != NO_ITEM
    predicted[batches["pair"][real]] = by_step[real]
    return predicted


def predict_from_cos(
    training: Pairs, cos: Float[np.ndarray, " pairs"], width: int
) -> Float[np.ndarray, "pairs metrics"]:
    """The baseline: the same head without the towers, trained until it has settled."""
    head = SimilarityHead(0, width, training.cos, training.psi, nnx.Rngs(0))
    drawn = np.random.default_rng(0).integers(
        0, len(training.cos), (_BASELINE_STEPS, _BASELINE_BATCH)
    )
    return np.asarray(_fit_and_predict(head, training.cos[drawn], training.psi[drawn], cos))


@partial(jax.jit, static_argnums=4)
def _predict(
    network: SimilarityNetwork,
    features: ImageFeatures,
    targets: Array,
    cos: Array,
    capacity: Capacity,
) -> Array:
    return network(features, targets, cos, capacity)


@jax.jit
def _fit_and_predict(head: SimilarityHead, cos: Array, psi: Array, asked: Array) -> Array:
    optimizer = optax.adam(optax.cosine_decay_schedule(_BASELINE_RATE, _BASELINE_STEPS))

    def output(weights: dict[str, Array], cos: Array) -> Array:
        return with_weights(head, weights)(cos, jnp.zeros((len(cos), 0)))

    def step(carry: tuple, batch: tuple[Array, Array]) -> tuple[tuple, None]:
        weights, moments = carry
        grads = jax.grad(lambda w: jnp.square(output(w, batch[0]) - batch[1]).mean())(weights)
        updates, moments = optimizer.update(grads, moments)
        return (optax.apply_updates(weights, updates), moments), None

    weights = weights_of(head, nnx.Param)
    (weights, _), _ = jax.lax.scan(step, (weights, optimizer.init(weights)), (cos, psi))
    return output(weights, asked)
