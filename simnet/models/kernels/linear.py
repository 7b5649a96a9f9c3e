"""Matrix products in the chosen precision. Their results, like all else, are float32."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from simnet.runtime import Precision


def matmul(
    x: Float[Array, "rows inputs"], kernel: Float[Array, "inputs outputs"], precision: Precision
) -> Float[Array, "rows outputs"]:
    return (jnp.dot if precision == "float32" else _in_bfloat16)(x, kernel)


@jax.custom_vjp
def _in_bfloat16(x: Array, kernel: Array) -> Array:
    """JAX's own gradient would multiply in float32, and then round its result to bfloat16."""
    return jnp.dot(x.astype("bfloat16"), kernel.astype("bfloat16"), preferred_element_type="f4")


def transposed(x: Float[Array, "rows columns"]) -> Float[Array, "columns rows"]:
    """A transposed copy. XLA would fold the transpose into a product, and take a slower kernel."""
    return laid_out(x.T)


def laid_out(x: Array) -> Array:
    """On a CPU, a copy whose elements lie in the order of its axes."""
    if jax.default_backend() != "cpu":
        return x
    # Flat, or XLA only relabels the axes, and then multiplies bfloat16 as float32.
    return jax.lax.optimization_barrier(x.reshape(-1)).reshape(x.shape)


def _backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    x, kernel = saved
    return _in_bfloat16(grad, transposed(kernel)), _in_bfloat16(transposed(x), grad)


_in_bfloat16.defvjp(lambda x, kernel: (_in_bfloat16(x, kernel), (x, kernel)), _backward)


class Linear(nnx.Module):
    """x @ kernel + bias."""

    def __init__(self, inputs: int, outputs: int, precision: Precision, rngs: nnx.Rngs) -> None:
        self.kernel = nnx.Param(uniform(rngs, inputs, outputs))
        self.bias = nnx.Param(jnp.zeros(outputs))
        self.precision = precision

    def __call__(self, x: Float[Array, "rows inputs"]) -> Float[Array, "rows outputs"]:
        return matmul(x, self.kernel[...], self.precision) + self.bias[...][None, :]


class TiedLinear(nnx.Module):
    """A `Linear` whose kernel is another layer's, transposed (Press and Wolf, 2017)."""

    def __init__(self, outputs: int, precision: Precision) -> None:
        self.bias = nnx.Param(jnp.zeros(outputs))
        self.precision = precision

    def __call__(
        self, x: Float[Array, "rows inputs"], kernel: Float[Array, "inputs outputs"]
    ) -> Float[Array, "rows outputs"]:
        return matmul(x, kernel, self.precision) + self.bias[...][None, :]


def uniform(rngs: nnx.Rngs, inputs: int, outputs: int) -> Float[Array, "inputs outputs"]:
    """Initial weights within ±1/√inputs."""
    limit = inputs**-0.5
    return jax.random.uniform(rngs.params(), (inputs, outputs), minval=-limit, maxval=limit)
