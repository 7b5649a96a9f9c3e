"""The objective `focal` (Lin et al., 2017), which gives less weight to words that are easy.

simnet ablate --plugin docs/examples/focal_loss.py --vary objective=cross-entropy,focal
"""

import jax.numpy as jnp

from simnet.extend import register_objective


@register_objective("focal")
def focal(predictions):
    probability = jnp.exp(-predictions.cross_entropy)
    return (1 - probability) ** 2 * predictions.cross_entropy
