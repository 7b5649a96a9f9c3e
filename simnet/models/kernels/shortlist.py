"""Sampled softmax (Jean et al., 2015): in training, only some of the words get a logit.

A token is scored against its own target, all common words, and a sixth of the rare ones, which
stand for the rest. That needs no other row of the batch, so any number of devices gets the same.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

_COMMON, _TURNS = 256, 6
FEWEST_WORDS = 1024
"""A smaller vocabulary has too little to save."""


class Shortlist(NamedTuple):
    words: Int[Array, " listed"]
    log_counts: Float[Array, " listed"]
    """Of how many words each stands for."""

    @classmethod
    def draw(cls, ranked: Int[np.ndarray, " vocabulary"], step: Int[Array, ""]) -> "Shortlist":
        """`ranked` has the commonest words first. The others take turns."""
        size = len(ranked)
        rare = _COMMON + step % _TURNS + _TURNS * jnp.arange(math.ceil((size - _COMMON) / _TURNS))
        counts = jnp.where(rare < size, math.log(_TURNS), -jnp.inf)
        words = jnp.take(ranked, jnp.hstack([jnp.arange(_COMMON), rare]), mode="clip")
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
