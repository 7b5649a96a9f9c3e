"""Dropout whose masks depend on each row's own seed, and so not on how rows are laid out."""

from dataclasses import dataclass, replace

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from simnet.config.model import DropoutConfig

_GOLDEN_RATIO = 0x9E3779B9  # 2³²/φ, which spreads neighbouring numbers furthest apart


@dataclass(frozen=True)
class Dropout:
    """The rates, and a seed for each row of the values that will be masked."""

    rates: DropoutConfig
    seeds: UInt32[Array, " rows"] | None

    def fork(self, salt: int | Int[Array, " rows"]) -> "Dropout":
        """Independent masks for the same rows."""
        if self.seeds is None:
            return self
        return replace(self, seeds=_scramble(_scramble(self.seeds) + jnp.uint32(salt)))

    def take(self, rows: Int[Array, " taken"]) -> "Dropout":
        return self if self.seeds is None else replace(self, seeds=self.seeds[rows])

    def drop(self, x: Float[Array, "rows width"], rate: float) -> Float[Array, "rows width"]:
        if self.seeds is None or rate == 0:
            return x
        # A hash of (seed, column) fuses into the arithmetic around it, as jax.random doesn't.
        columns = jnp.arange(x.shape[1], dtype=jnp.uint32) * jnp.uint32(_GOLDEN_RATIO)
        draws = _scramble(self.seeds[:, None] + columns[None, :])
        return jnp.where(draws >= jnp.uint32(int(rate * 2**32)), x * (1 / (1 - rate)), 0)


NO_DROPOUT = Dropout(DropoutConfig(0.0, 0.0, 0.0), None)


def _scramble(bits: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """Every input bit flips every output bit half of the time. The constants are MurmurHash3's."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * jnp.uint32(factor)
    return bits ^ (bits >> 16)
