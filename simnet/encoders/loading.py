"""An encoder that is ready to run: compiled, and spread over the local devices."""

import math
import sys
from collections.abc import Callable
from functools import cache

import jax
import numpy as np
from flax import nnx
from jax import Array
from jax.sharding import Mesh
from jaxtyping import Float32, UInt8

from data_tools.errors import InputError
from data_tools.features.regions import ImageFeatures
from simnet.encoders.catalog import EncoderSpec
from simnet.encoders.layers import Network
from simnet.encoders.winograd import with_winograd
from simnet.runtime import DATA_AXIS, Precision, local_mesh, replicated, rows

_IMAGES_PER_CPU, _IMAGES_PER_ACCELERATOR = 4, 64
_IMAGES_PER_FUNCTION_CALL = 16
_USUAL_PATCHES = 256
_SHARE_OF_MEMORY = 0.25  # of an accelerator, which may also hold a model in training
_BYTES_FOR_A_PIXEL = 3 * 64 * 4  # VGG16's first maps are the largest


class Encoder:
    """Takes any number of images in one of two batch sizes, so it compiles at most twice."""

    def __init__(self, network: Network, weights: str, precision: Precision = "float32") -> None:
        self.network = network
        self.spec = network.spec
        self.weights = weights
        self.precision = precision
        self._mesh = local_mesh()
        on_cpu = jax.default_backend() == "cpu"
        self._with_eigen = on_cpu and network.is_convolutional
        tuned, activations = network.in_precision(precision)
        self._activations = np.dtype(activations)
        if on_cpu and network.is_convolutional and precision == "float32":
            tuned = with_winograd(network)
        self._graph, state = nnx.split(tuned)
        self._state = jax.device_put(state, replicated(self._mesh))
        self.batch_size, self._most_that_fit = full_batch_size(self.spec), sys.maxsize

    def encode(self, pixels: UInt8[np.ndarray, "n size size 3"]) -> Float32[np.ndarray, "n width"]:
        return self.run(pixels, self.batch_size_for(len(pixels))).vectors

    def encode_regions(
        self, pixels: UInt8[np.ndarray, "n size size 3"]
    ) -> Float32[np.ndarray, "n regions width"]:
        """The pictures' size is `spec.region_image_size`."""
        return self.run(pixels, self.batch_size_for(len(pixels)), regions=True).regions

    def batch_size_for(self, count: int) -> int:
        """A few images go one to a device, which is quicker than a batch that is mostly padding."""
        return self._mesh.size if count < self.batch_size else self.batch_size

    def run(
        self,
        pixels: UInt8[np.ndarray, "n size size 3"],
        batch_size: int,
        *,
        regions: bool = False,
        grid: int = 0,
    ) -> ImageFeatures:
        """Each image's vector, and `grid` x `grid` regions unless `grid` is 0.

        With `regions`, the result has the finest regions, and their mean as the vector.
        """
        size = self.spec.size_for(regions=regions)
        if pixels.dtype != np.uint8 or pixels.shape[1:] != (size, size, 3):
            raise ValueError(
                f"{self.spec.name} takes uint8 pixels of shape (n, {size}, {size}, 3), as "
                f"load_image gives them, not {pixels.dtype} of shape {pixels.shape}."
            )
        forward = _compiled(
            self._graph, self._mesh, self._activations, regions, grid, self._with_eigen
        )
        parts, done = [], 0
        while done < len(pixels):
            size = min(batch_size, self._most_that_fit)
            real = pixels[done : done + size]
            padded = np.pad(real, [(0, size - len(real)), (0, 0), (0, 0), (0, 0)])
            try:
                found = jax.device_get(
                    forward(self._state, jax.device_put(padded, rows(self._mesh)))
                )
            except jax.errors.JaxRuntimeError as error:
                self._make_room(size, error)
                continue
            parts.append(found.take(slice(len(real))))
            done += size
        if not parts:
            return ImageFeatures(np.empty((0, self.spec.feature_width), np.float32))
        return jax.tree.map(lambda *batches: np.concatenate(batches), *parts)

    def _make_room(self, batch_size: int, error: Exception) -> None:
        """Another job may hold much of the memory, so a batch that doesn't fit is halved."""
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise error
        self._most_that_fit = batch_size // self._mesh.size // 2 * self._mesh.size
        if not self._most_that_fit:
            raise InputError(
                f"{self.spec.name} ran out of memory with one picture at a time. Free the "
                "device's memory, or choose a smaller --encoder."
            ) from error


class FunctionEncoder(Encoder):
    """A user's function, which gets NumPy batches and may use any library."""

    def __init__(self, spec: EncoderSpec) -> None:
        self.spec, self.weights, self.batch_size = spec, spec.fingerprint, _IMAGES_PER_FUNCTION_CALL

    def batch_size_for(self, count: int) -> int:
        return self.batch_size

    def run(
        self, pixels: np.ndarray, batch_size: int, *, regions: bool = False, grid: int = 0
    ) -> ImageFeatures:
        shape = len(pixels), self.spec.feature_width
        features = self.spec.network(pixels) if len(pixels) else np.empty(shape)  # type: ignore[operator]
        features = np.asarray(features, np.float32)
        if features.shape != shape or not np.isfinite(features).all():
            raise InputError(
                f"The encoder {self.spec.name} must return finite numbers of shape {shape}, and "
                f"gave {'NaN or infinity' if features.shape == shape else features.shape}."
            )
        return ImageFeatures(features)


def full_batch_size(spec: EncoderSpec | None = None) -> int:
    """A CPU takes what suits its caches, and an accelerator what suits its memory."""
    patches = (spec.image_size // spec.vit.patch_size) ** 2 if spec and spec.vit else 0
    if jax.default_backend() == "cpu":
        images = _IMAGES_PER_CPU * _USUAL_PATCHES // max(patches, _USUAL_PATCHES)
    else:
        fitting = _SHARE_OF_MEMORY * _device_memory() / (_bytes_for(spec, patches) if spec else 1)
        images = 2 ** int(math.log2(min(max(fitting, 1), _IMAGES_PER_ACCELERATOR)))
    return local_mesh().size * max(1, images)


def _bytes_for(spec: EncoderSpec, patches: int) -> int:
    """At the peak of one picture's pass, in float32 and with the attention's logits stored."""
    if not (vit := spec.vit):
        return _BYTES_FOR_A_PIXEL * max(spec.image_size, spec.region_image_size) ** 2
    return 4 * patches * (2 * vit.num_attention_heads * patches + 3 * vit.intermediate_size)


def _device_memory() -> float:
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)


@cache
def _compiled(
    graph: nnx.GraphDef[Network],
    mesh: Mesh,
    dtype: np.dtype,
    regions: bool,
    grid: int,
    with_eigen: bool,
) -> Callable[[nnx.State, UInt8[Array, "n size size 3"]], ImageFeatures]:
    """Encoders of one kind share their code, whatever their weights."""

    def forward(state: nnx.State, pixels: Array) -> ImageFeatures:
        network = nnx.merge(graph, state)
        if not regions:
            return network.encode(pixels, dtype, grid)
        finest = network.regions(pixels, dtype)
        return ImageFeatures(finest.mean(axis=1), finest)

    split = jax.P(DATA_AXIS)
    on_each_device = jax.shard_map(forward, mesh=mesh, in_specs=(jax.P(), split), out_specs=split)
    return jax.jit(on_each_device, compiler_options=_eigen_options() if with_eigen else None)


@cache
def _eigen_options() -> dict[str, str] | None:
    """Eigen's convolutions are up to twice as quick as those of YNNPACK, XLA's choice on CPUs."""
    options = {"xla_cpu_experimental_ynn_fusion_type": ""}
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:  # another release may drop an experimental option
        return None
    return options
