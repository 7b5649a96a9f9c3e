"""Filling a network with a checkpoint's tensors, and reading them back out."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Protocol

import jax
import numpy as np
from flax import nnx

from data_tools.datasets.findings import enumerate_cases
from data_tools.errors import InputError
from data_tools.io.tensor_files import Tensors
from simnet.encoders.catalog import EncoderSpec
from simnet.encoders.layers import Module, Network

# A checkpoint's kernels are outputs x inputs x height x width.
_TO_KERNEL, _FROM_KERNEL = (2, 3, 1, 0), (3, 2, 0, 1)


class StoredTensors(Protocol):
    @property
    def spec(self) -> EncoderSpec: ...
    @property
    def path(self) -> Path: ...
    @property
    def tensors(self) -> Tensors: ...


def build_network(checkpoint: StoredTensors) -> Network:
    """A missing, unknown or misshapen tensor is an error."""
    return fill(resolve_name(str(checkpoint.spec.network))(checkpoint.spec), checkpoint)


def fill(network: Module, checkpoint: StoredTensors) -> Module:
    variables = _variables(network)
    _check_fit(checkpoint, {name: _stored_shape(each.shape) for name, each in variables.items()})
    for name, tensor in checkpoint.tensors.items():
        tensor = tensor.transpose(_TO_KERNEL) if tensor.ndim == 4 else tensor
        variables[name].set_value(jax.device_put(tensor))
    return network


def checkpoint_tensors(network: Network) -> Tensors:
    """A network's weights as the hub's file would hold them, ready for `safetensors.numpy`."""
    tensors = {name: np.asarray(each[...]) for name, each in _variables(network).items()}
    return {
        name: np.ascontiguousarray(tensor.transpose(_FROM_KERNEL) if tensor.ndim == 4 else tensor)
        for name, tensor in tensors.items()
    }


def _variables(network: nnx.Module) -> dict[str, nnx.Variable]:
    return {
        ".".join(map(str, path)): node
        for path, node in nnx.iter_graph(network)
        if isinstance(node, nnx.Variable)
    }


def _stored_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(shape[axis] for axis in _FROM_KERNEL) if len(shape) == 4 else shape


def _check_fit(checkpoint: StoredTensors, shapes: dict[str, tuple[int, ...]]) -> None:
    tensors, spec = checkpoint.tensors, checkpoint.spec
    faults = {
        "missing": sorted(shapes.keys() - tensors.keys()),
        "unknown": sorted(tensors.keys() - shapes.keys()),
        "misshapen": [
            f"{name} is {tensor.shape} in place of {shapes[name]}"
            for name, tensor in tensors.items()
            if tensor.shape != shapes.get(name, tensor.shape)
        ],
    }
    if any(faults.values()):
        listed = "".join(
            f"\n  {kind}: {enumerate_cases(cases, most=3)}"
            for kind, cases in faults.items()
            if cases
        )
        raise InputError(
            f"{checkpoint.path} doesn't hold the tensors of {spec.name}. Name its encoder with "
            f"--encoder, or give a file with the names and shapes of {spec.repo or spec.name}."
            f"{listed}"
        )
