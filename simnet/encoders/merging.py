"""Token merging (Bolya et al., 2023), which `--fast` uses: alike patches become one token."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

# The share of the tokens that is left after each twelfth of the depth. It was chosen by CIDEr.
_SHARES_LEFT = (0.93, 0.86, 0.8, 0.73, 0.66, 0.6, 0.53, 0.46, 0.4, 0.33, 0.27, 0.2)


class Groups(NamedTuple):
    sizes: Float[Array, "images tokens"]
    """How many of the first tokens each one stands for."""
    places: Int[Array, "images first_tokens"]
    """The token that each of the first ones is now part of."""

    @classmethod
    def singles(cls, images: int, tokens: int) -> "Groups":
        return cls(jnp.ones((images, tokens)), jnp.arange(tokens)[None].repeat(images, axis=0))

    def spread(self, tokens: Float[Array, "images tokens width"]) -> Array:
        """A copy of each token for every place that it stands for."""
        return jnp.take_along_axis(tokens, self.places[..., None], axis=1)


def merge(
    tokens: Float[Array, "images tokens width"],
    keys: Float[Array, "images tokens key_width"],
    groups: Groups,
    depth: float,
) -> tuple[Float[Array, "images fewer width"], Groups]:
    """Even tokens join the odd one with the nearest key. The first, a class token, stays itself."""
    count, first_count = tokens.shape[1], groups.places.shape[1]
    wanted = round(first_count * _SHARES_LEFT[round(depth * (len(_SHARES_LEFT) - 1))])
    left = min(count, max(wanted, count // 2 + 1))
    if left == count:
        return tokens, groups

    def destinations(key: Float[Array, "tokens key_width"]) -> Int[Array, " tokens"]:
        unit = key / jnp.linalg.norm(key, axis=1, keepdims=True).clip(1e-9)
        cosines = unit[::2] @ unit[1::2].T
        leaving = jax.lax.top_k(cosines.max(axis=1).at[0].set(-jnp.inf), count - left)[1]
        places = jnp.cumsum(jnp.ones(count, int).at[2 * leaving].set(0)) - 1
        return places.at[2 * leaving].set(places[2 * cosines.argmax(axis=1)[leaving] + 1])

    into = jax.vmap(destinations)(keys.astype(jnp.float32))
    members = jax.nn.one_hot(into, left, axis=1) * groups.sizes[:, None, :]
    sizes = members.sum(axis=2)
    means = (members / sizes[..., None]).astype(tokens.dtype) @ tokens
    return means, Groups(sizes, jnp.take_along_axis(into, groups.places, axis=1))
