"""Parts compute in NumPy, and an export to ONNX traces the same code with JAX's arrays.

So that code takes its functions from `namespace`, and changes no array in place.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from data_tools.quadruples import clustering


def namespace(array: Any) -> Any:
    """`numpy` or `jax.numpy`."""
    return array.__array_namespace__()


def unit_length(rows: Float[Any, "rows width"]) -> Float[Any, "rows width"]:
    if isinstance(rows, np.ndarray):
        return clustering.unit_length(rows)
    return rows / ((rows * rows).sum(axis=1, keepdims=True) ** 0.5).clip(1e-30)


def in_blocks(function: Callable[[Any], Any], rows: Any, size: int) -> Any:
    """`function(rows)`, with the working memory of `size` rows."""
    first = function(rows[:size])
    if len(rows) <= size:
        return first
    result = np.empty((len(rows), *first.shape[1:]), first.dtype)
    for start in range(0, len(rows), size):
        result[start : start + size] = function(rows[start : start + size]) if start else first
    return result


def largest(values: Float[Any, "rows width"], count: int) -> Int[Any, "rows count"]:
    """The columns of each row's largest values, or all if there are no more, in any order."""
    count = min(count, values.shape[1])
    if isinstance(values, np.ndarray):
        return np.argpartition(-values, max(count - 1, 0))[:, :count]
    import jax

    return jax.lax.top_k(values, count)[1]


def sums_by_column(
    columns: Int[Any, "rows entries"], values: Float[Any, "rows entries"], width: int
) -> Float[Any, "rows width"]:
    xp = namespace(values)
    places = (columns + width * xp.arange(len(values))[:, None]).ravel()
    if xp is np:
        sums = np.bincount(places, values.ravel(), len(values) * width).astype(values.dtype)
    else:
        sums = xp.zeros(len(values) * width, values.dtype).at[places].add(values.ravel())
    return sums.reshape(-1, width)


def solve_definite(matrix: Float[Any, "n n"], sides: Float[Any, "n k"]) -> Float[Any, "n k"]:
    """For a positive definite matrix. ONNX has no solver, so there it is Gauss and Jordan's."""
    if isinstance(matrix, np.ndarray):
        return np.linalg.solve(matrix, sides)
    import jax

    def eliminate(row: Any, both: Any) -> Any:
        pivot = both[row] / both[row, row]
        return both - (both[:, row] - (row == np.arange(len(both))))[:, None] * pivot[None, :]

    both = namespace(matrix).hstack([matrix, sides])
    return jax.lax.fori_loop(0, len(matrix), eliminate, both)[:, len(matrix) :]
