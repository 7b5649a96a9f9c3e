"""Fine-tuning's objective: the cross-entropy of each next word."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from data_tools.text.batching import Capacity, make_batches, take
from data_tools.text.vocabulary import CaptionTable
from simnet.config.model import DropoutConfig
from simnet.encoders.layers import Network
from simnet.models.decoder import LayeredDecoder
from simnet.models.dropout import Dropout
from simnet.models.kernels.cross_entropy import cross_entropy
from simnet.models.kernels.packing import pack
from simnet.training.trainer import Batch, Batches


class CaptionNetwork(nnx.Module):
    """With an encoder it takes pixels, and without one features."""

    def __init__(self, decoder: LayeredDecoder, encoder: Network | None = None) -> None:
        self.tower, self.encoder = decoder, encoder  # stored weights' names begin with these

    def features(self, images: Array) -> Float[Array, "rows features"]:
        return images if self.encoder is None else self.encoder(images, self.tower.precision)


def caption_batches(
    table: CaptionTable, batch_size: int, generator: np.random.Generator
) -> Batches:
    order = make_batches(table.lengths, batch_size, generator)
    return {"images": take(table.images, order), "targets": take(table.targets, order)}


def caption_loss(
    rates: DropoutConfig,
    smoothing: float,
    network: CaptionNetwork,
    batch: Batch,
    capacity: Capacity,
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    decoder, dropout = network.tower, Dropout(rates, batch["seeds"])
    packing = pack(batch["targets"], capacity)
    context, state = decoder.start(network.features(batch["images"]), dropout)
    _, logits = decoder.teacher_force(context, state, packing, dropout)
    losses = cross_entropy(logits, packing.targets, smoothing)
    return jnp.where(packing.real, losses, 0).sum(), packing.real.sum(dtype=jnp.float32)
