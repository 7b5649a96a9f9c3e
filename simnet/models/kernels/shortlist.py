"""Sampled softmax (Jean et al., 2015): in training, only some of the words get a logit.

A token is scored against its own target, all common words, and every few of the rare ones, which
stand for the rest. That needs no other row of the batch, so any number of devices gets the same.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

_COMMON, _SAMPLED = 256, 384
FEWEST_WORDS = _COMMON + 2 * _SAMPLED
"""A smaller vocabulary has too little to save."""


class Shortlist(NamedTuple):
    words: Int[Array, " listed"]
    log_counts: Float[Array, " listed"]
    """Of how many words each stands for."""

    @classmethod
    def draw(cls, size: int, step: Int[Array, ""]) -> "Shortlist":
        """A vocabulary has its commonest words first. The others take turns."""
        stride = math.ceil((size - _COMMON) / _SAMPLED)
        rare = _COMMON + step % stride + stride * jnp.arange(math.ceil((size - _COMMON) / stride))
        counts = jnp.where(rare < size, math.log(stride), -jnp.inf)
        words = jnp.hstack([jnp.arange(_COMMON), rare.clip(max=size - 1)])
        return cls(words, jnp.pad(counts, (_COMMON, 0)))

    def joined(
        self,
        of_listed: Float[Array, "tokens listed"],
        of_targets: Float[Array, " tokens"],
        targets: Int[Array, " tokens"],
    ) -> Float[Array, "tokens 1+listed"]:
        """The target's logit comes first, and is then left out of the list."""
        is_target = self.words[None, :] == targets[:, None]
        others = jnp.where(is_target, -jnp.inf, of_listed + self.log_counts[None, :])
        return jnp.hstack([of_targets[:, None], others])
