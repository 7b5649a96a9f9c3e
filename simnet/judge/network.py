"""A tower reads an image with a caption, and a sigmoid MLP predicts that caption's scores."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from data_tools.metrics.corpus import ORDERS
from data_tools.metrics.frequencies import SIGMA
from simnet.models.base import Decoder, Forcing
from simnet.models.decoder import Statistic
from simnet.models.dropout import Dropout
from simnet.models.kernels.linear import Linear
from simnet.runtime import Precision

# These were chosen on Flickr8k's validation images.
_IMAGE_LENGTH, _IMAGE_DROPOUT, _HIDDEN_DROPOUT = 6.0, 0.3, 0.3
_SMALLEST_MATCH = 1e-5


class JudgedImages(NamedTuple):
    inputs: Any
    """As the decoder reads them."""
    vectors: Float[Any, "images width"]


class JudgedCaptions(NamedTuple):
    """Equally many for each image, in consecutive rows."""

    targets: Int[Any, "captions steps"]
    phrases: Int[Any, "captions listed"]
    """Numbers in the judge's list of phrases, from 1. Padding is 0."""
    weights: Float[Any, "captions listed"]
    """What CIDEr gives each of them."""
    lengths: Float[Any, " captions"]


class JudgeHead(nnx.Module):
    """o2 = σ(σ(Γ W1 + b1) W2 + m W3 + b2), with Γ = [m, r, r ⊙ v W].

    v is a hidden layer over the image's vector, from which a softmax predicts the image's phrases.
    m stands where the paper has cos. It says how well the caption's phrases of each order match
    those, and how usual its length is. r is the tower's vector.
    """

    def __init__(
        self,
        features: int,
        phrases: int,
        tower_width: int,
        width: int,
        outputs: int,
        precision: Precision,
        rngs: nnx.Rngs,
    ) -> None:
        self.mean = Statistic(jnp.zeros(features))
        self.orders = Statistic(jnp.zeros(phrases + 1, jnp.int32))
        self.usual_length = Statistic(jnp.ones(2))  # the references' mean and variance
        self.measure_mean = Statistic(jnp.zeros(ORDERS + 3))
        self.measure_deviation = Statistic(jnp.ones(ORDERS + 3))
        self.image = Linear(features, width, precision, rngs)
        self.phrases = Linear(width, phrases + 1, precision, rngs)
        self.beside = Linear(width, tower_width, precision, rngs)
        self.hidden = Linear(ORDERS + 3 + 2 * tower_width, width, "float32", rngs)
        self.output = Linear(width, outputs, "float32", rngs)
        self.direct = nnx.Param(jnp.zeros((ORDERS + 3, outputs)))

    def look(
        self, vectors: Float[Array, "images features"], dropout: Dropout
    ) -> tuple[Float[Array, "images width"], Float[Array, "images phrases"]]:
        """v, and the log of each phrase's share of what is written about the image."""
        centred = vectors - self.mean[...][None, :]
        scale = _IMAGE_LENGTH * jax.lax.rsqrt(jnp.square(centred).sum(1, keepdims=True) + 1e-20)
        seen = jax.nn.relu(self.image(dropout.fork(5).drop(centred * scale, _IMAGE_DROPOUT)))
        seen = dropout.fork(6).drop(seen, _HIDDEN_DROPOUT)
        return seen, jax.nn.log_softmax(self.phrases(seen))

    def measures(
        self, log_shares: Float[Array, "images phrases"], captions: JudgedCaptions
    ) -> Float[Array, "captions measures"]:
        """m, before it is standardised."""
        by_image = captions.phrases.reshape(len(log_shares), -1)
        shares = jnp.exp(jnp.take_along_axis(log_shares, by_image, axis=1))
        gains = captions.weights * shares.reshape(captions.weights.shape)
        orders = jax.nn.one_hot(self.orders[...][captions.phrases], ORDERS)
        matches = (gains[:, :, None] * orders).sum(axis=1)
        matches = jnp.hstack([matches, matches.sum(axis=1, keepdims=True)])
        lengths, (mean, variance) = captions.lengths[:, None], self.usual_length[...]
        # The log of CIDEr's penalty on length, averaged over references of the usual lengths.
        fit = -jnp.square(lengths - mean) / (2 * (SIGMA**2 + variance))
        return jnp.hstack([jnp.log1p(lengths), jnp.log(matches + _SMALLEST_MATCH), fit])

    def __call__(
        self,
        measures: Float[Array, "captions measures"],
        read: Float[Array, "captions tower"],
        seen: Float[Array, "images width"],
    ) -> Float[Array, "captions outputs"]:
        """The logits of o2."""
        m = (measures - self.measure_mean[...][None, :]) / self.measure_deviation[...][None, :]
        beside = self.beside(seen).repeat(len(read) // len(seen), axis=0)
        hidden = jax.nn.sigmoid(self.hidden(jnp.hstack([m, read, read * beside])))
        return self.output(hidden - 0.5) + m @ self.direct[...]


class JudgeNetwork(nnx.Module):
    def __init__(self, tower: Decoder, head: JudgeHead) -> None:
        self.tower, self.head = tower, head

    def __call__(
        self, images: JudgedImages, captions: JudgedCaptions, forcing: Forcing
    ) -> tuple[Float[Array, "captions outputs"], Float[Array, "images phrases"]]:
        """The logits of each caption's scores, and the log shares of each image's phrases."""
        seen, log_shares = self.head.look(images.vectors, forcing.dropout)
        reading = self.tower.read(images.inputs, forcing)
        read = reading.mean(reading.hidden, len(captions.targets))
        # Only the phrases' loss trains v: one score for a caption would let it memorise images.
        fixed_seen, fixed_shares = jax.lax.stop_gradient((seen, log_shares))
        return self.head(self.head.measures(fixed_shares, captions), read, fixed_seen), log_shares
