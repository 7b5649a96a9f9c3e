"""A batch of captions as one flat row of tokens, so that no work is spent on padding.

Tokens are in the order of time. Within a step the longest captions come first, so the captions
that are still running are always the first few.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from data_tools.text.batching import Capacity
from data_tools.text.vocabulary import NO_WORD, START


class Packing(NamedTuple):
    by_length: Int[Array, " captions"]
    """The batch's rows, the longest first."""
    running: Int[Array, " steps"]
    """How many captions have a token at each step."""
    step: Int[Array, " tokens"]
    rank: Int[Array, " tokens"]
    """The place of each token's caption in `by_length`."""
    real: Bool[Array, " tokens"]
    """False for the spare places at the end."""
    targets: Int[Array, " tokens"]
    distinct_inputs: Int[Array, " words"]
    input_places: Int[Array, " tokens"]
    """Where in `distinct_inputs` each token's input word is."""

    @property
    def row(self) -> Int[Array, " tokens"]:
        return self.by_length[self.rank]

    def padded(self, values: Float[Array, "tokens width"]) -> Float[Array, "steps captions width"]:
        """Zeros stand where a caption has ended."""
        shape = len(self.running), len(self.by_length), values.shape[1]
        step = jnp.where(self.real, self.step, shape[0])
        return jnp.zeros(shape, values.dtype).at[step, self.row].set(values, mode="drop")

    def by_caption(
        self, values: Float[Array, "tokens width"]
    ) -> Float[Array, "captions steps width"]:
        """As `padded`, with the axes the other way round."""
        return self.padded(values).swapaxes(0, 1)

    def packed(self, values: Float[Array, "*slots width"]) -> Float[Array, "tokens width"]:
        """The inverse of `by_caption`."""
        steps = len(self.running)
        values = values.reshape(len(self.by_length) * steps, -1)
        slots = jnp.where(self.real, self.row * steps + self.step, len(values))
        return jnp.take(values, slots, axis=0, fill_value=0)  # past the end gives zeros

    def mean(self, values: Float[Array, "tokens width"]) -> Float[Array, "captions width"]:
        """Each caption's mean over its tokens."""
        captions = len(self.by_length)
        row = jnp.where(self.real, self.row, captions)  # segment_sum drops rows past the end
        lengths = jax.ops.segment_sum(jnp.ones(len(row)), row, captions)
        return jax.ops.segment_sum(values, row, captions) / jnp.maximum(lengths, 1)[:, None]


def pack(targets: Int[Array, "captions steps"], capacity: Capacity) -> Packing:
    """Lay out rows of `Vocabulary.encode`. A token's input is the target before it, or START."""
    present = targets != NO_WORD
    by_length = jnp.argsort(-present.sum(axis=1))
    running = present.sum(axis=0)
    ends = jnp.cumsum(running)

    place = jnp.arange(capacity.tokens)
    real = place < ends[-1]
    step = jnp.where(real, (place[:, None] >= ends[None, :]).sum(axis=1), 0)
    rank = jnp.where(real, place - (ends - running)[step], 0)
    row = by_length[rank]
    inputs = jnp.where(step == 0, START, targets[row, step - 1])
    distinct, places = jnp.unique(inputs, return_inverse=True, size=capacity.words, fill_value=0)
    return Packing(
        by_length, running, step, rank, real, jnp.maximum(targets[row, step], 0), distinct, places
    )
