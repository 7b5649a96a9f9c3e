"""The arithmetic of one recurrent step, apart from its two matrix products."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
from jax.nn import sigmoid
from jaxtyping import Array, Float

CellState = tuple[Float[Array, "rows width"], ...]
"""The layer's output, and then whatever else the cell remembers."""
Products = Float[Array, "rows gates*width"]
Gates = Float[Array, "rows 4*width"]


@dataclass(frozen=True)
class Cell:
    """A step is `update(combine(x @ W + b, h @ U), state)`, in which `combine` is linear."""

    initial_biases: tuple[tuple[float, float], ...]
    """For each gate, the range that its units' biases are spread over."""
    state_parts: int
    combine: Callable[[Products, Products], Gates]
    update: Callable[[Gates, CellState], CellState]


def _lstm_update(gates: Gates, state: CellState) -> CellState:
    """c' = σ(f) c + σ(i) tanh(g) and h' = σ(o) tanh(c'). Hochreiter and Schmidhuber, 1997."""
    input_gate, forget_gate, candidate, output_gate = jnp.split(gates, 4, axis=-1)
    memory = sigmoid(forget_gate) * state[1] + sigmoid(input_gate) * jnp.tanh(candidate)
    return sigmoid(output_gate) * jnp.tanh(memory), memory


def _gru_combine(from_input: Products, from_state: Products) -> Gates:
    # The reset gate scales the state's share of the candidate, so the shares stay apart.
    edge = 2 * from_input.shape[-1] // 3
    summed = from_input[:, :edge] + from_state[:, :edge]
    return jnp.concatenate([summed, from_input[:, edge:], from_state[:, edge:]], axis=-1)


def _gru_update(gates: Gates, state: CellState) -> CellState:
    """h' = σ(z) h + (1 - σ(z)) tanh(n_x + σ(r) n_h). Cho et al., 2014, in cuDNN's form."""
    reset, update_gate, from_input, from_state = jnp.split(gates, 4, axis=-1)
    candidate = jnp.tanh(from_input + sigmoid(reset) * from_state)
    return (candidate + sigmoid(update_gate) * (state[0] - candidate),)


_ZERO = (0.0, 0.0)
_SLOW_TO_FORGET = (2.0, 4.0)  # so that a pre-injected image lasts until the caption's end

LSTM = Cell((_ZERO, _SLOW_TO_FORGET, _ZERO, _ZERO), 2, jnp.add, _lstm_update)
GRU = Cell((_ZERO, _ZERO, _ZERO), 1, _gru_combine, _gru_update)
