"""Learning to caption: batches of captions, and a loss for every next word."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from data_tools.errors import InputError
from data_tools.features.regions import ImageFeatures
from data_tools.io.tensor_files import Tensors
from data_tools.registry import Registry
from data_tools.text.batching import (
    CAPTIONS_IN_A_ROW,
    Capacity,
    capacity_of,
    make_batches,
    rows_by_image,
    take,
    usual_row_size,
)
from data_tools.text.vocabulary import CaptionTable
from simnet.config.commands import FinetuneConfig
from simnet.config.model import DropoutConfig, TopicDropout
from simnet.encoders.layers import Network
from simnet.encoders.networks import checkpoint_tensors
from simnet.models.base import Decoder, Forcing
from simnet.models.dropout import Dropout
from simnet.models.kernels.shortlist import FEWEST_WORDS, Shortlist
from simnet.models.weights import own_weights
from simnet.objectives.end_to_end import Pixels
from simnet.parts.model import ENCODER, TOWER, Model, under
from simnet.runtime import Precision
from simnet.training.data import TrainingData
from simnet.training.start import Start
from simnet.training.trainer import Batch, Batches, Task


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
        self,
        decoder: Decoder,
        start: int,
        encoder: Network | None = None,
        grid: int = 0,
        precision: Precision = "float32",
    ) -> None:
        self.tower, self.encoder = decoder, encoder  # stored weights' names begin with these
        self.start, self.grid, self.precision = start, grid, precision

    def features(self, images: Array) -> ImageFeatures:
        if self.encoder is None:
            return ImageFeatures.of(images)
        return self.encoder.encode(images, self.precision, self.grid)

    def stored_weights(self) -> Tensors:
        encoder = {} if self.encoder is None else checkpoint_tensors(self.encoder)
        return under(TOWER, own_weights(self.tower)) | under(ENCODER, encoder)


def captioning_task(
    config: FinetuneConfig,
    data: TrainingData,
    start: Start,
    encoder: Network | None,
    precision: Precision,
) -> Task[CaptionNetwork]:
    """The decoder predicts each next word of the training captions. An `encoder` learns too."""
    model, inputs = start.model, data.decoder_inputs(start.model)
    decoder = start.decoder(data, inputs, config.training.seed, precision)
    table = model.tokenizer.table(data.training_set.captions)
    batches: Callable[..., Batches] = grouped_batches if model.regions else caption_batches
    if model.shape.is_pretrained:  # a row's empty places cost it little, and a second row much
        size = min(CAPTIONS_IN_A_ROW, np.diff(table.starts).max())
        batches = partial(grouped_batches, row_size=size)
    rates = dropout_rates(config, model)
    loss = partial(caption_loss, config.objective, rates, config.label_smoothing)
    # Other losses read every word's logit.
    is_plain = config.objective == "cross-entropy" and not config.label_smoothing
    if config.sampled_softmax and is_plain and model.tokenizer.size >= FEWEST_WORDS:
        uses = np.bincount(table.targets[table.targets >= 0], minlength=model.tokenizer.size)
        batches = partial(_numbered, batches)
        loss = partial(loss, ranked=np.argsort(-uses, kind="stable").astype(np.int32))
    return Task(
        model=CaptionNetwork(decoder, model.tokenizer.start, encoder, model.grid, precision),
        images=inputs if encoder is None else Pixels(data.examples, encoder.spec),
        batches=partial(batches, table, config.training.batch_size),
        layout=lambda batches: capacity_of(batches["targets"]),
        loss=loss,
        rates=start.rates | {"encoder.": config.encoder_rate},
    )


def dropout_rates(config: FinetuneConfig, model: Model) -> DropoutConfig:
    rates = config.regularisation
    return TopicDropout(**vars(rates), topic_dropout=config.topic_dropout) if model.reads else rates


def _numbered(make: Callable[..., Batches], *arguments: Any) -> Batches:
    """Each row also has its step's number."""
    batches = dict(make(*arguments))
    return batches | {"steps": np.indices(batches["images"].shape, np.int32)[0]}


def caption_batches(
    table: CaptionTable, batch_size: int, generator: np.random.Generator
) -> Batches:
    order = make_batches(table.lengths, batch_size, generator)
    return {"images": take(table.images, order), "targets": take(table.targets, order)}


def grouped_batches(
    table: CaptionTable, batch_size: int, generator: np.random.Generator, row_size: int = 0
) -> Batches:
    """Each row has several captions of one image, whose regions are read and projected once."""
    images, size = table.images, min(row_size or usual_row_size(table), batch_size)
    rows = rows_by_image(table, generator.random(len(images)), size)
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
    ranked: Int[np.ndarray, " vocabulary"] | None = None,
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """With the words `ranked` by their use, the softmax is over a shortlist of them."""
    shortlist = None if ranked is None else Shortlist.draw(ranked, batch["steps"].max())
    images, targets = network.features(batch["images"]), batch["targets"]
    features, dropout = images.vectors, Dropout(rates, batch["seeds"])
    of_captions = dropout
    if targets.ndim == 3:  # from `grouped_batches`
        owners, numbers = jnp.indices(targets.shape[:2]).reshape(2, -1)
        of_captions, features = dropout.take(owners).fork(numbers), features[owners]
    targets = targets.reshape(len(features), -1)
    read = network.tower.read(
        images, Forcing(targets, network.start, capacity, dropout, of_captions, shortlist)
    )
    usual = cross_entropy(read.logits, read.targets, smoothing)
    predictions = Predictions(cross_entropy=usual, features=features, **read._asdict())
    losses = OBJECTIVES[objective](predictions)
    if jnp.shape(losses) != usual.shape:
        raise InputError(
            f"The objective {objective} must return a loss for each token, of shape {usual.shape}, "
            f"not an array of shape {jnp.shape(losses)}."
        )
    return jnp.where(read.is_real, losses, 0).sum(), read.is_real.sum(dtype=jnp.float32)
