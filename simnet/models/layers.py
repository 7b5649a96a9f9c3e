"""The two kinds of hidden layer. Both take their input already projected by their `input`."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from simnet.models.cells import Cell, CellState
from simnet.models.kernels.linear import Linear, matmul, uniform
from simnet.models.kernels.packing import Packing
from simnet.models.kernels.recurrence import recur
from simnet.runtime import Precision


class RecurrentLayer(nnx.Module):
    """ST: a recurrent layer."""

    def __init__(
        self, cell: Cell, inputs: int, width: int, precision: Precision, rngs: nnx.Rngs
    ) -> None:
        biases = jnp.asarray(
            np.hstack([np.linspace(*ends, width) for ends in cell.initial_biases]), "float32"
        )
        self.input = Linear(inputs, len(biases), precision, rngs)
        self.input.bias[...] = biases
        self.recurrent = nnx.Param(uniform(rngs, width, len(biases)))
        self.cell, self.precision = cell, precision

    def start(self, value: Float[Array, "rows width"]) -> CellState:
        return (value,) * self.cell.state_parts

    def step(
        self, projected: Float[Array, "rows gates*width"], state: CellState, is_zero: bool = False
    ) -> tuple[Float[Array, "rows width"], CellState]:
        """`is_zero` promises a state of zeros, which saves a product."""
        if is_zero:
            from_state = jnp.zeros_like(projected)
        else:
            from_state = matmul(state[0], self.recurrent[...], self.precision)
        state = self.cell.update(self.cell.combine(projected, from_state), state)
        return state[0], state

    def teacher_force(
        self,
        projected: Float[Array, "sources gates*width"],
        source: Int[Array, " tokens"],
        state: CellState,
        packing: Packing,
    ) -> Float[Array, "tokens width"]:
        kernel = self.recurrent[...]
        return recur(self.cell, self.precision, kernel, projected, source, state, packing)


class HiddenLayer(nnx.Module):
    """CH: a tanh layer, which has no state."""

    def __init__(self, inputs: int, width: int, precision: Precision, rngs: nnx.Rngs) -> None:
        self.input = Linear(inputs, width, precision, rngs)

    def start(self, value: Float[Array, "rows width"]) -> CellState:
        return ()

    def step(
        self, projected: Float[Array, "rows width"], state: CellState, is_zero: bool = False
    ) -> tuple[Float[Array, "rows width"], CellState]:
        return jnp.tanh(projected), state

    def teacher_force(
        self,
        projected: Float[Array, "sources width"],
        source: Int[Array, " tokens"],
        state: CellState,
        packing: Packing,
    ) -> Float[Array, "tokens width"]:
        return jnp.tanh(projected)[source]
