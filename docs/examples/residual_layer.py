"""The layer `RES`: a residual block with layer normalisation, for use above an ST layer.

simnet ablate --plugin docs/examples/residual_layer.py --layers ST ST+RES
"""

from flax import nnx

from simnet.extend import Layer, register_layer


@register_layer("RES")
class Residual(Layer):
    def __init__(self, spec, rngs):
        self.norm = nnx.LayerNorm(spec.inputs, rngs=rngs)
        self.widen = nnx.Linear(spec.inputs, 2 * spec.width, rngs=rngs)
        self.narrow = nnx.Linear(2 * spec.width, spec.width, rngs=rngs)

    def step(self, state, x):
        return state, x + self.narrow(nnx.gelu(self.widen(self.norm(x))))
