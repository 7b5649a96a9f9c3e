"""A pretraining objective: simnet pretrain --plugin psi_contrastive.py --objective psi-contrastive

Each pair's first tower should be nearer to its own second tower than to those of other pairs.
A pair counts as far as its captions are alike, so pairs with a low ψ teach little.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import nnx

from simnet.extend import HeadSpec, PairBatch, register_pretraining


@dataclass(frozen=True)
class Settings:
    """The settings of psi-contrastive."""

    contrast_temperature: float = 0.1
    """Cosines are divided by this."""
    contrast_size: int = 64
    """The width of the vectors that are compared."""


@register_pretraining("psi-contrastive", settings=Settings)
class PsiContrastive(nnx.Module):
    def __init__(self, spec: HeadSpec, rngs: nnx.Rngs):
        self.project = nnx.Linear(spec.width, spec.settings.contrast_size, rngs=rngs)
        self.temperature = spec.settings.contrast_temperature
        self.mean_psi = float(spec.psi.mean())

    def loss(self, pairs: PairBatch):
        vectors = self.project(pairs.towers(pairs.images, pairs.captions))
        vectors *= jax.lax.rsqrt(jnp.square(vectors).sum(axis=2, keepdims=True) + 1e-6)
        logits = vectors[:, 0] @ vectors[:, 1].T / self.temperature
        logits = jnp.where(pairs.is_real[None, :], logits, -1e4)
        weights = pairs.psi.mean(axis=1) / self.mean_psi
        return -weights * jnp.diagonal(jax.nn.log_softmax(logits))
