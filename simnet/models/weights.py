"""A model's arrays by name, as in `hidden.0.input.kernel`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
from flax import nnx

from data_tools.io.tensor_files import check_shapes

Network = TypeVar("Network", bound=nnx.Module)


class Frozen(nnx.Variable):
    """A weight of a published model. It is neither trained nor stored, and `build` fetches it."""


def weights_of(model: nnx.Module, kind: type[nnx.Variable] = nnx.Variable) -> dict[str, Any]:
    found = jax.tree.leaves_with_path(model, is_leaf=lambda node: isinstance(node, nnx.Variable))
    return {_name(path): node.get_value() for path, node in found if isinstance(node, kind)}


def own_weights(model: nnx.Module) -> dict[str, Any]:
    """Those that a model's file holds."""
    frozen = weights_of(model, Frozen)
    return {name: array for name, array in weights_of(model).items() if name not in frozen}


def with_weights(model: Network, weights: Mapping[str, Any]) -> Network:
    """A copy in which the named arrays are replaced."""
    return jax.tree.map_with_path(lambda path, old: weights.get(_name(path[:-1]), old), model)


def restore(folder: Path, build: Callable[[], Network], weights: Mapping[str, Any]) -> Network:
    """The network that `build` makes, with the weights from `folder` in place of random ones."""
    frozen: dict[str, Any] = {}

    def traced() -> Network:
        frozen.update(weights_of(network := build(), Frozen))
        return network

    empty = jax.eval_shape(traced)
    check_shapes(folder / "model.safetensors", weights, own_weights(empty))
    return with_weights(empty, {**weights, **frozen})


def _name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
