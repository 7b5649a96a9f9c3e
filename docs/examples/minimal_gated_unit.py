"""The cell `mgu`: the minimal gated unit of Zhou, Wu, Zhang and Zhou (2016).

simnet ablate --plugin docs/examples/minimal_gated_unit.py --layers ST --vary cell=lstm,mgu
"""

import jax.numpy as jnp
from flax import nnx

from simnet.extend import Layer, register_cell


@register_cell("mgu")
class MinimalGatedUnit(Layer):
    """One gate decides both what the state forgets and what it takes in."""

    def __init__(self, spec, rngs):
        self.gate = nnx.Linear(spec.width + spec.inputs, spec.width, rngs=rngs)
        self.candidate = nnx.Linear(spec.width + spec.inputs, spec.width, rngs=rngs)

    def start(self, initial):
        return initial

    def step(self, state, x):
        forget = nnx.sigmoid(self.gate(jnp.hstack([state, x])))
        candidate = jnp.tanh(self.candidate(jnp.hstack([forget * state, x])))
        state = (1 - forget) * state + forget * candidate
        return state, state
