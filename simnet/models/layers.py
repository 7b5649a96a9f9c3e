"""The decoder's hidden layers: what each must do, and the paper's ST and CH."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from simnet.models.cells import Cell, CellState
from simnet.models.kernels.linear import Linear, matmul, uniform
from simnet.models.kernels.packing import Packing
from simnet.models.kernels.recurrence import recur
from simnet.runtime import Precision

UPPER_GAIN = 3.0  # or each further layer would shrink the signal, and deep layouts start slowly

LayerState = Any
"""Any pytree of arrays with a row for each caption."""


@dataclass(frozen=True)
class LayerSpec:
    """What a layer is built from."""

    inputs: int
    """The width of its input."""
    width: int
    """The width of its output, which is `--hidden-size`."""
    depth: int = 0
    """Its place in the layout, from 0 at the bottom."""
    cell: str = "lstm"
    """The value of `--cell`."""
    precision: Precision = "float32"
    """The type in which the built-in layers multiply."""
    below: str = ""
    """The kind of the layer under it, if there is one."""
    above: str = ""
    """The kind of the layer over it, if there is one."""


class Layer(nnx.Module):
    """A hidden layer. Define `__init__(self, spec, rngs)`, `step`, and `start` for a state."""

    def start(self, initial: Float[Array, "rows width"]) -> LayerState:
        """The state before the first input. `initial` is zeros, or the image under init-inject."""
        return ()

    def step(
        self, state: LayerState, x: Float[Array, "rows inputs"]
    ) -> tuple[LayerState, Float[Array, "rows width"]]:
        """Read one input for each caption, and return the new state and the output."""
        raise NotImplementedError

    def teacher_force(
        self,
        state: LayerState,
        x: Float[Array, "sources inputs"],
        source: Int[Array, " tokens"],
        packing: Packing,
    ) -> Float[Array, "tokens width"]:
        """`step` over whole captions. A token's input is row `source` of `x`."""
        _, outputs = jax.lax.scan(lambda *both: self.step(*both), state, packing.padded(x[source]))
        return outputs[packing.step, packing.row]


class ProjectedLayer(Layer):
    """Its caller applies `input` to `x` first, and so can do that once for each distinct word."""

    def __init__(self, spec: LayerSpec, outputs: int, rngs: nnx.Rngs) -> None:
        self.input = Linear(spec.inputs, outputs, spec.precision, rngs)
        if spec.depth:
            self.input.kernel[...] *= UPPER_GAIN


class RecurrentLayer(ProjectedLayer):
    """ST with a built-in cell, on the tuned recurrence."""

    def __init__(self, cell: Cell, spec: LayerSpec, rngs: nnx.Rngs) -> None:
        biases = np.hstack([np.linspace(*ends, spec.width) for ends in cell.initial_biases])
        super().__init__(spec, len(biases), rngs)
        if not spec.depth:  # only the first layer has an image to hold on to
            self.input.bias[...] = jnp.asarray(biases, "float32")
        self.recurrent = nnx.Param(uniform(rngs, spec.width, len(biases)))
        self.cell, self.precision = cell, spec.precision

    def start(self, initial: Float[Array, "rows width"]) -> CellState:
        return (initial,) * self.cell.state_parts

    def step(
        self, state: CellState, x: Float[Array, "rows gates*width"], is_zero: bool = False
    ) -> tuple[CellState, Float[Array, "rows width"]]:
        """`is_zero` promises a state of zeros, which saves a product."""
        from_state = (
            jnp.zeros_like(x) if is_zero else matmul(state[0], self.recurrent[...], self.precision)
        )
        state = self.cell.update(self.cell.combine(x, from_state), state)
        return state, state[0]

    def teacher_force(self, state: CellState, x: Array, source: Array, packing: Packing) -> Array:
        return recur(self.cell, self.precision, self.recurrent[...], x, source, state, packing)


class HiddenLayer(ProjectedLayer):
    """CH: a tanh layer, which has no state."""

    def __init__(self, spec: LayerSpec, rngs: nnx.Rngs) -> None:
        super().__init__(spec, spec.width, rngs)

    def step(self, state: LayerState, x: Array) -> tuple[LayerState, Array]:
        return state, jnp.tanh(x)

    def teacher_force(self, state: LayerState, x: Array, source: Array, packing: Packing) -> Array:
        return jnp.tanh(x)[source]
