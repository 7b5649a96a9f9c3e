"""Clipping, Adam or SGD, weight decay and the learning rate's schedule, from Optax."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import optax

from simnet.config.training import TrainingConfig

_WARM_UP_SHARE = 0.05


def make_optimizer(
    config: TrainingConfig, rates: Mapping[str, float]
) -> optax.GradientTransformation:
    """Gives the update at a learning rate of 1. `rates` has each weight's factor on that rate."""

    # One factor fuses into the update, where `clip_by_global_norm` would select between two copies.
    def clip(gradients: optax.Updates, _: object) -> optax.Updates:
        limit = config.clip_norm
        return optax.tree.scale(limit / jnp.maximum(optax.tree.norm(gradients), limit), gradients)

    def matrices(weights: optax.Params) -> optax.Params:
        return jax.tree.map(lambda weight: weight.ndim > 1, weights)

    parts = []
    if config.clip_norm:
        parts.append(optax.stateless(clip))
    if config.optimizer == "adam":
        parts.append(optax.scale_by_adam())
    if config.weight_decay:
        parts.append(optax.add_decayed_weights(config.weight_decay, matrices))
    groups = {str(rate): optax.scale(-rate) for rate in rates.values()}
    return optax.chain(*parts, optax.partition(groups, {n: str(r) for n, r in rates.items()}))


def make_schedule(config: TrainingConfig, steps: int) -> optax.Schedule:
    peak, warm_up = config.learning_rate, max(1, round(_WARM_UP_SHARE * steps))
    if config.schedule == "constant":
        return optax.constant_schedule(peak)
    return optax.warmup_cosine_decay_schedule(
        peak / warm_up, peak, warm_up, max(steps, warm_up + 1)
    )
