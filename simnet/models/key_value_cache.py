"""What a TF block remembers of each caption's inputs so far."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

Step = Float[Array, "rows heads head_width"]
Past = Float[Array, "rows steps heads head_width"]


class Cache(NamedTuple):
    """Keys and values stay in the row that wrote them, since a beam would copy all at each word."""

    keys: Past
    values: Past
    offsets: Int[Array, "rows steps"]
    """From a caption's row to the one that holds its step. They hold when an image's rows move."""
    length: Int[Array, " rows"]
    """The same in every row."""

    @staticmethod
    def empty(rows: int, steps: int, heads: int, head_width: int) -> "Cache":
        zeros = jnp.zeros((rows, steps, heads, head_width))
        return Cache(zeros, zeros, jnp.zeros((rows, steps), "i4"), jnp.zeros(rows, "i4"))

    def append(self, key: Step, value: Step) -> "Cache":
        def written(past: Array, new: Array) -> Array:
            return lax.dynamic_update_index_in_dim(past, new, self.length[0], axis=1)

        offsets = written(self.offsets, jnp.zeros_like(self.length))
        keys, values = written(self.keys, key), written(self.values, value)
        return type(self)(keys, values, offsets, self.length + 1)

    def reorder(self, parents: Int[Array, " rows"]) -> "Cache":
        moves = parents - jnp.arange(len(parents))
        return self._replace(offsets=self.offsets[parents] + moves[:, None])

    def attend(self, query: Step) -> Step:
        # One step is the image's, which training differentiates. A loop would not allow that.
        is_worth_a_loop = jax.default_backend() == "cpu" and self.keys.shape[1] > 1
        query *= query.shape[2] ** -0.5
        return self._attend_in_turn(query) if is_worth_a_loop else self._attend_at_once(query)

    def _attend_at_once(self, query: Step) -> Step:
        steps = jnp.arange(self.keys.shape[1])[None, :]
        keys, values = (past[self._holders(), steps] for past in (self.keys, self.values))
        scores = jnp.einsum("nkhd,nhd->nkh", keys, query)
        weights = jax.nn.softmax(scores, axis=1, where=(steps < self.length[0])[:, :, None])
        return jnp.einsum("nkh,nkhd->nhd", weights, values)

    def _attend_in_turn(self, query: Step) -> Step:
        """This reads only the steps that are filled, and each fits in a CPU's cache."""
        holders = self._holders()

        def score(step: Array, scores: Array) -> Array:
            keys = self.keys[holders[:, step], step]
            return scores.at[step].set(jnp.einsum("nhd,nhd->nh", keys, query))

        def add(step: Array, seen: Step) -> Step:
            return seen + weights[step][:, :, None] * self.values[holders[:, step], step]

        unseen = jnp.full((self.keys.shape[1], *query.shape[:2]), -jnp.inf)
        weights = jax.nn.softmax(lax.fori_loop(0, self.length[0], score, unseen), axis=0)
        return lax.fori_loop(0, self.length[0], add, jnp.zeros_like(query))

    def _holders(self) -> Int[Array, "rows steps"]:
        return jnp.arange(len(self.offsets))[:, None] + self.offsets


class _CacheWithoutLoops(Cache):
    _attend_in_turn = Cache._attend_at_once


def without_loops(state: Any) -> Any:
    """A decoder's state for ONNX Runtime, in which each turn of a loop is costly."""

    def is_cache(part: Any) -> bool:
        return isinstance(part, Cache)

    return jax.tree.map(
        lambda part: _CacheWithoutLoops(*part) if is_cache(part) else part, state, is_leaf=is_cache
    )
