"""Cross-entropy over the vocabulary."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def cross_entropy(
    logits: Float[Array, "tokens vocabulary"], targets: Int[Array, " tokens"], smoothing: float = 0
) -> Float[Array, " tokens"]:
    """-log softmax(logits)[target]. Its gradient takes one pass over the logits.

    `smoothing` is the share of the target that is spread over all words (Szegedy et al., 2016).
    """
    return _forward(logits, targets, smoothing)[0]


def _forward(logits: Array, targets: Array, smoothing: float) -> tuple[Array, Any]:
    top = logits.max(axis=1)
    weights = jnp.exp(logits - top[:, None])
    total = weights.sum(axis=1)
    chosen = jnp.take_along_axis(logits, targets[:, None], axis=1)[:, 0]
    if smoothing:
        chosen += smoothing * (logits.mean(axis=1) - chosen)
    return jnp.log(total) + top - chosen, (weights, total, targets)


def _backward(smoothing: float, saved: Any, grad: Array) -> tuple[Array, None]:
    weights, total, targets = saved
    is_target = jnp.arange(weights.shape[1])[None, :] == targets[:, None]
    wanted = jnp.where(is_target, 1 - smoothing, 0) + smoothing / weights.shape[1]
    return weights * (grad / total)[:, None] - wanted * grad[:, None], None


cross_entropy.defvjp(_forward, _backward)
