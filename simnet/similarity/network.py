"""The similarity network: one tower, called on both images of a pair, and a sigmoid MLP."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from data_tools.features.regions import ImageFeatures
from data_tools.text.batching import Capacity
from simnet.config.model import HeadConfig
from simnet.models.decoder import LayeredDecoder, Statistic
from simnet.models.dropout import NO_DROPOUT, Dropout
from simnet.models.kernels.linear import Linear, matmul
from simnet.models.kernels.packing import pack


class SimilarityHead(nnx.Module):
    """o1 = σ(Γ W1 + b1) and o2 = σ(o1 W2 + b2), with Γ = [cos, r_i, r_j].

    It starts at the training mean of ψ, and standardises cos by the training pairs.
    """

    def __init__(
        self,
        readings: int,
        width: int,
        cos: Float[np.ndarray, " pairs"],
        psi: Float[np.ndarray, "pairs metrics"],
        rngs: nnx.Rngs,
    ) -> None:
        self.cos_mean = Statistic(jnp.float32(cos.mean()))
        self.cos_deviation = Statistic(jnp.float32(max(cos.std(), 1e-3)))
        self.hidden = Linear(1 + readings, width, "float32", rngs)
        self.output = Linear(width, psi.shape[1], "float32", rngs)
        mean = psi.mean(axis=0, dtype=np.float64).clip(1e-4, 1 - 1e-4)
        self.output.bias[...] = jnp.float32(np.log(mean / (1 - mean)))

    def __call__(
        self, cos: Float[Array, " pairs"], readings: Float[Array, "pairs readings"]
    ) -> Float[Array, "pairs metrics"]:
        standard = (cos - self.cos_mean[...]) / self.cos_deviation[...]
        hidden = jax.nn.sigmoid(self.hidden(jnp.hstack([standard[:, None], readings])))
        # Centring only shifts b2, and keeps Adam's first steps on W2 from moving every output.
        return jax.nn.sigmoid(self.output(hidden - 0.5))


class SimilarityNetwork(nnx.Module):
    def __init__(
        self,
        tower: LayeredDecoder,
        config: HeadConfig,
        cos: Float[np.ndarray, " pairs"],
        psi: Float[np.ndarray, "pairs metrics"],
        rngs: nnx.Rngs,
    ) -> None:
        self.tower, self.reads_words = tower, config.tower_output == "words"
        width = tower.embedding.shape[1] if self.reads_words else tower.config.hidden_size
        self.head = SimilarityHead(2 * width, config.head_size, cos, psi, rngs)

    def __call__(
        self,
        features: Float[Array, "pairs 2 features"] | ImageFeatures,
        targets: Int[Array, "pairs 2 steps"],
        cos: Float[Array, " pairs"],
        capacity: Capacity,
        dropout: Dropout = NO_DROPOUT,
    ) -> Float[Array, "pairs metrics"]:
        """Both towers are one pass over twice the rows. `dropout` has a seed for each pair."""
        rows = jnp.arange(2 * len(cos))
        dropout = dropout.take(rows // 2).fork(rows % 2)
        packing = pack(targets.reshape(len(rows), -1), capacity)
        images = jax.tree.map(lambda part: part.reshape(len(rows), *part.shape[2:]), features)
        context, state = self.tower.start(images, dropout)
        top, logits = self.tower.teacher_force(context, state, packing, dropout)
        if self.reads_words:
            words = packing.mean(jax.nn.softmax(logits))
            readings = matmul(words, self.tower.embedding[...], self.tower.precision)
        else:
            readings = packing.mean(top)
        return self.head(cos, readings.reshape(len(cos), -1))
