"""Matrix products in the chosen precision. Their results, like all else, are float32."""

from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from simnet.runtime import Precision


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def matmul(
    x: Float[Array, "rows inputs"], kernel: Float[Array, "inputs outputs"], precision: Precision
) -> Float[Array, "rows outputs"]:
    return jnp.dot(x.astype(precision), kernel.astype(precision), preferred_element_type="float32")


def transposed(x: Float[Array, "rows columns"]) -> Float[Array, "columns rows"]:
    """A transposed copy. XLA would fold the transpose into a product, and take a slower kernel."""
    if jax.default_backend() != "cpu":
        return x.T
    # Flat, or XLA only relabels the axes, and then multiplies bfloat16 as float32.
    return jax.lax.optimization_barrier(x.T.reshape(-1)).reshape(x.shape[::-1])


def _forward(x: Array, kernel: Array, precision: Precision) -> tuple[Array, tuple[Array, Array]]:
    return matmul(x, kernel, precision), (x, kernel)


def _backward(precision: Precision, saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    x, kernel = saved
    return matmul(grad, transposed(kernel), precision), matmul(transposed(x), grad, precision)


matmul.defvjp(_forward, _backward)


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
        self, x: Float[Array, "rows inputs"], kernel: Float[Array, "outputs inputs"]
    ) -> Float[Array, "rows outputs"]:
        return matmul(x, transposed(kernel), self.precision) + self.bias[...][None, :]


def uniform(rngs: nnx.Rngs, inputs: int, outputs: int) -> Float[Array, "inputs outputs"]:
    """Initial weights within ±1/√inputs."""
    limit = inputs**-0.5
    return jax.random.uniform(rngs.params(), (inputs, outputs), minval=-limit, maxval=limit)
