"""An encoder that is ready to run: compiled, and spread over the local devices."""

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
        self.batch_size = full_batch_size(self.spec)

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
        parts = []
        for start in range(0, len(pixels), batch_size):
            real = pixels[start : start + batch_size]
            padded = np.pad(real, [(0, batch_size - len(real)), (0, 0), (0, 0), (0, 0)])
            batch = jax.device_put(padded, rows(self._mesh))
            parts.append(jax.device_get(forward(self._state, batch)).take(slice(len(real))))
        if not parts:
            return ImageFeatures(np.empty((0, self.spec.feature_width), np.float32))
        return jax.tree.map(lambda *batches: np.concatenate(batches), *parts)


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
    """A ViT with many patches takes fewer images, since its memory grows with them."""
    images = _IMAGES_PER_CPU if jax.default_backend() == "cpu" else _IMAGES_PER_ACCELERATOR
    patches = (spec.image_size // spec.vit.patch_size) ** 2 if spec and spec.vit else 0
    return local_mesh().size * max(1, images * _USUAL_PATCHES // max(patches, _USUAL_PATCHES))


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
