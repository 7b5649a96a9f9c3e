"""The two ways from a question's words to one vector. Yang et al., 2016, section 3.2.

Questions are packed as captions are, so each is read as START and then its words.
"""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from data_tools.text.vocabulary import END
from simnet.models.cells import LSTM
from simnet.models.kernels.linear import Linear
from simnet.models.kernels.packing import Packing
from simnet.models.layers import LayerSpec, RecurrentLayer
from simnet.runtime import Precision

Vectors = Float[Array, "tokens word"]


class RecurrentQuestion(nnx.Module):
    """An LSTM's output after the last word."""

    def __init__(self, inputs: int, width: int, precision: Precision, rngs: nnx.Rngs) -> None:
        self.layer = RecurrentLayer(LSTM, LayerSpec(inputs, width, precision=precision), rngs)

    def __call__(self, vectors: Vectors, packing: Packing) -> Float[Array, "questions width"]:
        count = len(packing.by_length)
        rest = self.layer.start(jnp.zeros((count, len(self.layer.recurrent[...]))))
        every_token = jnp.arange(len(vectors))
        outputs = self.layer.teacher_force(rest, self.layer.input(vectors), every_token, packing)
        is_last = packing.real & (packing.targets == END)
        return jax.ops.segment_sum(outputs, jnp.where(is_last, packing.row, count), count)


class ConvolutionalQuestion(nnx.Module):
    """tanh convolutions over one, two and three words, each maximised over the question."""

    def __init__(self, inputs: int, width: int, precision: Precision, rngs: nnx.Rngs) -> None:
        longer = 2 * width // 5  # the paper has 128, 256 and 256 filters
        filters = {1: width - 2 * longer, 2: longer, 3: longer}
        self.windows = nnx.List(
            [Linear(words * inputs, count, precision, rngs) for words, count in filters.items()]
        )

    def __call__(self, vectors: Vectors, packing: Packing) -> Float[Array, "questions width"]:
        first = jnp.cumsum(packing.running) - packing.running
        # Before the question's beginning, a window sees START again.
        earlier = [first[jnp.maximum(packing.step - back, 0)] + packing.rank for back in (1, 2)]
        seen = [vectors, *(vectors[places] for places in earlier)]
        responses = jnp.hstack(
            [window(jnp.hstack(seen[: n + 1])) for n, window in enumerate(self.windows)]
        )
        count = len(packing.by_length)
        row = jnp.where(packing.real, packing.row, count)  # rows past the end are dropped
        strongest = jax.ops.segment_max(responses, row, count)
        return jnp.tanh(strongest)  # tanh rises, so it may follow the maximum


QUESTION_MODELS = {"lstm": RecurrentQuestion, "cnn": ConvolutionalQuestion}
