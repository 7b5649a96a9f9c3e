"""Work on decoders, such as a search, compiled and spread over the local devices."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from data_tools.io.progress import progress_bar
from simnet.decoding.protocol import Searchable
from simnet.runtime import DATA_AXIS, local_mesh, replicated, rows

_ROWS_PER_CPU, _ROWS_PER_ACCELERATOR = 512, 4096
_BYTES_FOR_A_ROW = 2**20  # a decoder whose context and state take more gets fewer rows


def run_in_batches(
    work: Callable,
    decoder: Searchable,
    inputs: Callable[[Int[np.ndarray, " batch"]], Any],
    count: int,
    *,
    steps: int,
    rows_per_image: int = 1,
    by_image: Any = None,
    shared: Any = None,
) -> Any:
    """The joined results of `work(decoder, context, state, by_image, shared)` for `count` images.

    `work` must be hashable. `inputs` gives the decoder's input for some of the images' numbers.
    """
    mesh = local_mesh()
    results, fixed = [], jax.device_put((decoder, shared), replicated(mesh))
    context, state = map(_bytes, _start.eval_shape(fixed[0], inputs(np.zeros(1, int)), steps))
    weight = max(rows_per_image, (context + rows_per_image * state) / _BYTES_FOR_A_ROW)
    size = mesh.size * _batch_size(-(-count // mesh.size), weight)
    with progress_bar("Decoding", count) as advance:
        for start in range(0, count, size):
            taken = np.minimum(np.arange(start, start + size), count - 1)
            batch = inputs(taken), jax.tree.map(itemgetter(taken), by_image)
            results.append(_run(work, steps, mesh, fixed, jax.device_put(batch, rows(mesh))))
            jax.block_until_ready(results[-2:-1])  # the devices always have one batch waiting
            advance(min(size, count - start))
    return jax.tree.map(lambda whole: whole[:count], joined(results))


def joined(results: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


def _batch_size(images: int, rows_per_image: float) -> int:
    """For one device. It is a power of two, so that few sizes are ever compiled."""
    most_rows = _ROWS_PER_CPU if jax.default_backend() == "cpu" else _ROWS_PER_ACCELERATOR
    size = 1
    while size < images and 2 * size * rows_per_image <= most_rows:
        size *= 2
    return size


def _bytes(shapes: Any) -> int:
    return sum(part.size * part.dtype.itemsize for part in jax.tree.leaves(shapes))


@partial(jax.jit, static_argnums=2)
def _start(decoder: Searchable, images: Any, steps: int) -> Any:
    return decoder.start(images, steps=steps)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _run(work: Callable, steps: int, mesh: jax.sharding.Mesh, fixed: Any, batch: Any) -> Any:
    def on_one_device(fixed: Any, batch: Any) -> Any:
        (decoder, shared), (images, by_image) = fixed, batch
        return work(decoder, *decoder.start(images, steps=steps), by_image, shared)

    split = jax.P(DATA_AXIS)
    run = jax.shard_map(
        on_one_device, mesh=mesh, in_specs=(jax.P(), split), out_specs=split, check_vma=False
    )
    return run(fixed, batch)
