"""What the networks are built from.

Attributes carry the checkpoints' names, so a tensor's name is its path in the network. A new layer
holds shapes alone until `build_network` fills it. Layers compute in their input's dtype.
"""

import math
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Float32, UInt8

from data_tools.features.regions import ImageFeatures
from simnet.encoders.catalog import EncoderSpec

Maps = Float[Array, "images _height _width _channels"]
Regions = Float[Array, "images regions region_width"]
Pooled = Float[Array, "images feature_width"]
Module = TypeVar("Module", bound=nnx.Module)


class Network(nnx.Module):
    """From pixels to features. `nnx.Param` selects all weights but the frozen statistics."""

    is_convolutional = True

    def __init__(self, spec: EncoderSpec) -> None:
        self.spec = spec

    def __call__(
        self, pixels: UInt8[Array, "images size size 3"], dtype: DTypeLike = jnp.float32
    ) -> Float32[Array, "images feature_width"]:
        return self.encode(pixels, dtype, grid=0).vectors

    def regions(
        self, pixels: UInt8[Array, "images size size 3"], dtype: DTypeLike = jnp.float32
    ) -> Float32[Array, "images regions region_width"]:
        network, dtype = self.in_precision(dtype)
        last = network.trunk(self._normalize(pixels, dtype))
        return self.regions_among(last).astype(jnp.float32)

    def encode(
        self, pixels: UInt8[Array, "images size size 3"], dtype: DTypeLike, grid: int
    ) -> ImageFeatures:
        """The vector and, unless `grid` is 0, that many regions on a side from the same pass."""
        network, dtype = self.in_precision(dtype)
        last = network.trunk(self._normalize(pixels, dtype))
        regions = on_grid(self.regions_among(last).astype(jnp.float32), grid) if grid else None
        return ImageFeatures(network.pool(last).astype(jnp.float32), regions)

    def in_precision(self, dtype: DTypeLike) -> tuple["Network", DTypeLike]:
        """The network that multiplies in `dtype`, and the type of its activations."""
        return self, dtype

    def trunk(self, images: Maps) -> Regions:
        raise NotImplementedError

    def regions_among(self, tokens: Regions) -> Regions:
        """Those of the trunk's outputs that have a place in the picture."""
        return tokens

    def pool(self, regions: Regions) -> Pooled:
        return regions.mean(axis=1, dtype=jnp.float32)

    def _normalize(self, pixels: UInt8[Array, "images size size 3"], dtype: DTypeLike) -> Maps:
        # ONNX Runtime is slow to broadcast three numbers, so they are repeated along a row.
        colours = np.array([self.spec.mean, self.spec.deviation], np.float32).reshape(2, 1, 1, 1, 3)
        mean, deviation = colours.repeat(pixels.shape[2], axis=3)
        return ((pixels / 255 - mean) / deviation).astype(dtype)


class Conv(nnx.Module):
    """Its weight is height x width x inputs x outputs. With `padded`, stride 1 keeps the size."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int | tuple[int, int],
        *,
        stride: int = 1,
        padded: bool = True,
        bias: bool = False,
    ) -> None:
        height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
        self.weight = parameter(height, width, inputs, outputs)
        self.bias = parameter(outputs) if bias else None
        self.stride = stride
        self.padding = (height // 2, width // 2) if padded else (0, 0)

    def __call__(self, maps: Maps) -> Maps:
        maps = jax.lax.conv_general_dilated(
            maps,
            self.weight[...].astype(maps.dtype),
            window_strides=(self.stride, self.stride),
            padding=[(side, side) for side in self.padding],
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )
        return maps if self.bias is None else maps + along_channels(self.bias[...], maps)


class Dense(nnx.Module):
    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        self.weight = parameter(outputs, inputs)
        self.bias = parameter(outputs) if bias else None

    def __call__(self, vectors: Float[Array, "*rows inputs"]) -> Float[Array, "*rows outputs"]:
        product = jnp.einsum("...i,oi->...o", vectors, self.weight[...].astype(vectors.dtype))
        return product if self.bias is None else product + along_channels(self.bias[...], product)


class PackedDense(nnx.Module):
    """`Dense` with float32 sums. Its kernel is inputs x outputs, which is quickest on a CPU."""

    def __init__(self, dense: Dense, dtype: DTypeLike) -> None:
        self.kernel = nnx.Param(dense.weight[...].astype(dtype).T)
        self.bias = dense.bias

    def __call__(self, vectors: Float[Array, "*rows inputs"]) -> Float32[Array, "*rows outputs"]:
        rows = vectors.reshape(-1, vectors.shape[-1]).astype(self.kernel.dtype)
        product = jnp.dot(rows, self.kernel[...], preferred_element_type=jnp.float32)
        product = product if self.bias is None else product + self.bias[...][None, :]
        return product.reshape(*vectors.shape[:-1], -1)


def with_packed_layers(network: Module, dtype: DTypeLike) -> Module:
    """A copy in which the dense layers multiply in `dtype`, and return float32."""
    return nnx.recursive_map(
        lambda _, node: PackedDense(node, dtype) if isinstance(node, Dense) else node, network
    )


class FrozenBatchNorm(nnx.Module):
    """Batch normalisation by the checkpoint's statistics, in training too."""

    def __init__(self, channels: int, epsilon: float = 1e-5) -> None:
        self.weight = parameter(channels)
        self.bias = parameter(channels)
        self.running_mean = nnx.BatchStat(jax.ShapeDtypeStruct((channels,), jnp.float32))
        self.running_var = nnx.BatchStat(jax.ShapeDtypeStruct((channels,), jnp.float32))
        self.epsilon = epsilon

    def __call__(self, maps: Maps) -> Maps:
        scale = self.weight[...] * jax.lax.rsqrt(self.running_var[...] + self.epsilon)
        shift = self.bias[...] - self.running_mean[...] * scale
        return maps * along_channels(scale, maps) + along_channels(shift, maps)


def parameter(*shape: int) -> nnx.Param:
    return nnx.Param(jax.ShapeDtypeStruct(shape, jnp.float32))


def along_channels(vector: Float[Array, " channels"], like: Float[Array, "..."]) -> Array:
    return jnp.expand_dims(vector.astype(like.dtype), range(like.ndim - 1))


def max_pool(maps: Maps, window: int, padding: int = 0) -> Maps:
    """With stride 2, after a ReLU. The converter to ONNX takes no padding in the pool itself."""
    if padding:
        maps = jnp.pad(maps, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    return nnx.max_pool(maps, window_shape=(window, window), strides=(2, 2))


def mean_pool(maps: Maps, window: int, stride: int, padding: str = "VALID") -> Maps:
    return nnx.avg_pool(maps, window_shape=(window,) * 2, strides=(stride,) * 2, padding=padding)


def as_regions(maps: Maps) -> Regions:
    return maps.reshape(len(maps), -1, maps.shape[-1])


def on_grid(regions: Regions, grid: int) -> Regions:
    """Each new region is the mean of the old ones under it, by the area that they share."""
    if (side := math.isqrt(regions.shape[1])) == grid:
        return regions
    shares = np.eye(side, dtype=np.float32).repeat(grid, axis=0).reshape(grid, side, side).mean(1)
    square = regions.reshape(len(regions), side, side, -1)
    return as_regions(jnp.einsum("ay,bx,nyxc->nabc", shares, shares, square, precision="highest"))
