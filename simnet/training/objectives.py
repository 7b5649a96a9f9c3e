"""Fine-tuning's objectives, each of which gives a loss for every next word."""

import math
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from data_tools.errors import InputError
from data_tools.features.regions import ImageFeatures
from data_tools.registry import Registry
from data_tools.text.batching import NO_ITEM, Capacity, make_batches, take
from data_tools.text.vocabulary import CaptionTable
from simnet.config.model import DropoutConfig
from simnet.encoders.layers import Network
from simnet.models.decoder import LayeredDecoder
from simnet.models.dropout import Dropout
from simnet.models.kernels.packing import pack
from simnet.training.trainer import Batch, Batches

_CAPTIONS_IN_A_ROW = 5


class Predictions(NamedTuple):
    """A teacher-forced batch, as one flat row of tokens. A few at its end are padding."""

    logits: Float[Array, "tokens vocabulary"]
    """The scores of each next word."""
    targets: Int[Array, " tokens"]
    """The true next words."""
    cross_entropy: Float[Array, " tokens"]
    """The usual loss, with any `--label-smoothing`."""
    hidden: Float[Array, "tokens width"]
    """The output of the top hidden layer."""
    position: Int[Array, " tokens"]
    """Each token's place in its caption, from 0."""
    caption: Int[Array, " tokens"]
    """Each token's row of `features`."""
    features: Float[Array, "captions features"]
    """The image of each caption."""
    is_real: Bool[Array, " tokens"]
    """False for the padding, whose loss is ignored."""


Objective = Callable[[Predictions], Float[Array, " tokens"]]

OBJECTIVES = Registry[Objective]("objective", {"cross-entropy": attrgetter("cross_entropy")})


class CaptionNetwork(nnx.Module):
    """With an encoder it takes pixels, and without one features."""

    def __init__(
        self, decoder: LayeredDecoder, encoder: Network | None = None, grid: int = 0
    ) -> None:
        self.grid = grid
        self.tower, self.encoder = decoder, encoder  # stored weights' names begin with these

    def features(self, images: Array) -> ImageFeatures:
        if self.encoder is None:
            return ImageFeatures.of(images)
        return self.encoder.encode(images, self.tower.precision, self.grid)


def caption_batches(
    table: CaptionTable, batch_size: int, generator: np.random.Generator
) -> Batches:
    order = make_batches(table.lengths, batch_size, generator)
    return {"images": take(table.images, order), "targets": take(table.targets, order)}


def grouped_batches(
    table: CaptionTable, batch_size: int, generator: np.random.Generator
) -> Batches:
    """Each row has several captions of one image, whose regions are read and projected once."""
    counts, images = np.diff(table.starts), table.images
    size = min(_CAPTIONS_IN_A_ROW, batch_size, math.ceil(counts.mean()))
    rows_of_image = -(-counts // size)
    first_places = size * (np.cumsum(rows_of_image) - rows_of_image)
    shuffled = np.lexsort((generator.random(len(images)), images))
    rows = np.full(size * rows_of_image.sum(), NO_ITEM)
    rows[first_places[images] + np.arange(len(images)) - table.starts[images]] = shuffled
    rows = rows.reshape(-1, size)
    lengths = take(table.lengths, rows).clip(0).sum(axis=1)
    captions = take(rows, make_batches(lengths, batch_size // size, generator))
    return {"images": take(images, captions[..., 0]), "targets": take(table.targets, captions)}


def cross_entropy(
    logits: Float[Array, "tokens vocabulary"], targets: Int[Array, " tokens"], smoothing: float = 0
) -> Float[Array, " tokens"]:
    """`smoothing` of the target is spread over all words (Szegedy et al., 2016)."""
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
    if not smoothing:  # a banned word's logit is -inf, which even a share of 0 would pass on
        return losses
    return (1 - smoothing) * losses - smoothing * nnx.log_softmax(logits).mean(axis=1)


def caption_loss(
    objective: str,
    rates: DropoutConfig,
    smoothing: float,
    network: CaptionNetwork,
    batch: Batch,
    capacity: Capacity,
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    decoder, dropout = network.tower, Dropout(rates, batch["seeds"])
    images, targets = network.features(batch["images"]), batch["targets"]
    started, features = decoder.start(images, dropout), images.vectors
    if targets.ndim == 3:  # from `grouped_batches`
        owners, numbers = jnp.indices(targets.shape[:2]).reshape(2, -1)
        dropout, features = dropout.take(owners).fork(numbers), features[owners]
    packing = pack(targets.reshape(len(features), -1), capacity)
    hidden, logits = decoder.teacher_force(*started, packing, dropout)
    usual = cross_entropy(logits, packing.targets, smoothing)
    places = packing.step, packing.row, features, packing.real
    losses = OBJECTIVES[objective](Predictions(logits, packing.targets, usual, hidden, *places))
    if jnp.shape(losses) != usual.shape:
        raise InputError(
            f"The objective {objective} must return a loss for each token, of shape {usual.shape}, "
            f"not an array of shape {jnp.shape(losses)}."
        )
    return jnp.where(packing.real, losses, 0).sum(), packing.real.sum(dtype=jnp.float32)
