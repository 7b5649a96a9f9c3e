"""A model's arrays by name, as in `hidden.0.input.kernel`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
from flax import nnx

from data_tools.io.tensor_files import check_shapes

Network = TypeVar("Network", bound=nnx.Module)


def weights_of(model: nnx.Module, kind: type[nnx.Variable] = nnx.Variable) -> dict[str, Any]:
    found = jax.tree.leaves_with_path(model, is_leaf=lambda node: isinstance(node, nnx.Variable))
    return {_name(path): node.get_value() for path, node in found if isinstance(node, kind)}


def with_weights(model: Network, weights: Mapping[str, Any]) -> Network:
    """A copy in which the named arrays are replaced."""
    return jax.tree.map_with_path(lambda path, old: weights.get(_name(path[:-1]), old), model)


def restore(folder: Path, build: Callable[[], Network], weights: Mapping[str, Any]) -> Network:
    """The network that `build` makes, with the weights from `folder` in place of random ones."""
    empty = jax.eval_shape(build)
    check_shapes(folder / "model.safetensors", weights, weights_of(empty))
    return with_weights(empty, weights)


def _name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
