"""A recurrent layer over packed captions, with a backward pass of its own.

It beats differentiating `lax.scan` in two ways. The recurrent kernel's gradient is one large
product after the loop, not a small one at every step. And on a CPU, later steps take fewer rows as
captions end. tests/simnet/models/plain.py holds the plain form that it must equal.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from simnet.models.cells import Cell, CellState
from simnet.models.kernels.linear import matmul, transposed
from simnet.models.kernels.packing import Packing
from simnet.runtime import Precision

_MOST_BANDS = 4
_FEWEST_ROWS = 32  # below this, a product's time goes to reading the kernel


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def recur(
    cell: Cell,
    precision: Precision,
    kernel: Float[Array, "width gates*width"],
    projected: Float[Array, "sources gates*width"],
    source: Int[Array, " tokens"],
    initial: CellState,
    packing: Packing,
) -> Float[Array, "tokens width"]:
    """Each token's output. Its input is row `source` of `projected`, which tokens may share."""
    return _forward(cell, precision, kernel, projected, source, initial, packing)[0]


def _forward(
    cell: Cell,
    precision: Precision,
    kernel: Array,
    projected: Array,
    source: Array,
    initial: CellState,
    packing: Packing,
) -> tuple[Array, Any]:
    captions, tokens, width = len(packing.by_length), len(source), len(kernel)
    first, before = _places(packing)
    padded_source = jnp.pad(source, (0, captions))
    narrow_kernel = kernel.astype(precision)

    # A step writes a whole band of rows. Those of ended captions are overwritten by the next.
    def forward_step(
        rows: int, step: Array, carry: tuple[Array, CellState]
    ) -> tuple[Array, CellState]:
        all_gates, history = carry
        state = tuple(_read(part, before[step], rows) for part in history)
        inputs = projected.at[_read(padded_source, first[step], rows)].get(mode="clip")
        gates = cell.combine(inputs, matmul(state[0], narrow_kernel, precision))
        updated = zip(history, cell.update(gates, state), strict=True)
        return _write(all_gates, gates, first[step]), tuple(
            _write(part, new, captions + first[step]) for part, new in updated
        )

    # The history holds the initial states, and then the state after each token.
    spare = ((0, tokens + captions), (0, 0))
    history = tuple(jnp.pad(part[packing.by_length], spare) for part in initial)
    gates = jnp.zeros((tokens + captions, 4 * width))
    for rows, start, stop in _bands(packing):
        gates, history = lax.fori_loop(start, stop, partial(forward_step, rows), (gates, history))
    saved = (narrow_kernel, projected, source, gates, history, packing)
    return history[0][captions : captions + tokens], saved


def _backward(cell: Cell, precision: Precision, saved: Any, d_outputs: Array) -> tuple[Any, ...]:
    kernel, projected, source, gates, history, packing = saved
    captions, tokens = len(packing.by_length), len(source)
    first, before = _places(packing)
    d_outputs = jnp.pad(d_outputs, ((0, captions), (0, 0)))
    kernel_t = transposed(kernel)

    def split(d_gates: Array) -> tuple[Array, Array]:
        share = jnp.zeros((len(d_gates), kernel.shape[1]))
        return jax.vjp(cell.combine, share, share)[1](d_gates)

    # Each step overwrites its gates with their gradient, which saves an array.
    def backward_step(rows: int, last: Array, index: Array, carry: Any) -> tuple[Array, CellState]:
        all_gates, d_all_states = carry
        step = last - index
        running = (jnp.arange(rows) < packing.running[step])[:, None]
        gates = _read(all_gates, first[step], rows)
        state = tuple(_read(part, before[step], rows) for part in history)
        d_output, *d_rest = (part[:rows] for part in d_all_states)
        d_output += jnp.where(running, _read(d_outputs, first[step], rows), 0)
        d_gates, d_state = jax.vjp(cell.update, gates, state)[1]((d_output, *d_rest))
        d_state = (d_state[0] + matmul(split(d_gates)[1], kernel_t, precision), *d_state[1:])
        return _write(all_gates, jnp.where(running, d_gates, gates), first[step]), tuple(
            _write(part, new, 0) for part, new in zip(d_all_states, d_state, strict=True)
        )

    d_state = tuple(jnp.zeros((captions, len(kernel))) for _ in history)
    carry = (gates, d_state)
    for rows, start, stop in reversed(list(_bands(packing))):
        carry = lax.fori_loop(0, stop - start, partial(backward_step, rows, stop - 1), carry)
    d_gates, d_state = carry

    d_inputs, d_products = split(d_gates[:tokens])
    # The spare places hold no gradient. They are dropped from both sums.
    previous = jnp.where(packing.real[:, None], history[0][before[packing.step] + packing.rank], 0)
    d_kernel = matmul(transposed(previous), d_products, precision)
    sources = len(projected)
    d_projected = jax.ops.segment_sum(d_inputs, jnp.where(packing.real, source, sources), sources)
    rank_of_row = jnp.argsort(packing.by_length)
    return d_kernel, d_projected, None, tuple(part[rank_of_row] for part in d_state), None


recur.defvjp(_forward, _backward)


def _places(packing: Packing) -> tuple[Int[Array, " steps"], Int[Array, " steps"]]:
    """For each step: its first token, and where in the history the states before it begin."""
    first = jnp.cumsum(packing.running) - packing.running
    return first, jnp.pad(len(packing.by_length) + first[:-1], (1, 0))


def _bands(packing: Packing) -> Iterator[tuple[int, Any, Any]]:
    """Yield (rows, start, stop): the steps from start to stop have at most that many captions."""
    captions, steps = len(packing.by_length), len(packing.running)
    if jax.default_backend() != "cpu":
        # Spare rows cost an accelerator less than a loop whose end it must ask the host for.
        yield captions, 0, steps
        return
    count = max(1, min(_MOST_BANDS, captions // _FEWEST_ROWS))
    sizes = [captions * band // count for band in range(count, -1, -1)]
    for rows, fewer in pairwise(sizes):
        yield rows, (packing.running > rows).sum(), (packing.running > fewer).sum()


def _read(array: Array, start: Array, rows: int) -> Array:
    return lax.dynamic_slice_in_dim(array, start, rows, allow_negative_indices=False)


def _write(array: Array, rows: Array, start: Array | int) -> Array:
    return lax.dynamic_update_slice_in_dim(array, rows, start, 0, allow_negative_indices=False)
