"""A ViT's attention, in the form that is quickest for each kind of device."""

from functools import cache, partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

Heads = Float[Array, "images _tokens heads width"]
Bias = Float[Array, "images tokens"]

_MOST_LOGITS = 2**21  # for more in one image, a CPU takes its heads one by one


def attend(
    queries: Heads, keys: Heads, values: Heads, bias: Bias | None, dtype: DTypeLike
) -> Heads:
    """The products are in `dtype`."""
    form = _on_cpu if jax.default_backend() == "cpu" else _on_accelerator
    return form(queries, keys, values, bias, dtype).astype(queries.dtype)


def attend_plainly(
    queries: Heads, keys: Heads, values: Heads, bias: Bias | None, dtype: DTypeLike
) -> Heads:
    """In float32, and in the few operations that ONNX Runtime fuses."""
    queries, keys, values = (each.swapaxes(1, 2) for each in (queries, keys, values))
    logits = (queries * queries.shape[3] ** -0.5) @ keys.mT
    logits = logits if bias is None else logits + bias[:, None, None, :]
    return (jax.nn.softmax(logits) @ values).swapaxes(1, 2)


def _on_accelerator(
    queries: Heads, keys: Heads, values: Heads, bias: Bias | None, dtype: DTypeLike
) -> Heads:
    narrowed = queries.astype(dtype), keys.astype(dtype), values.astype(dtype)
    if bias is not None:  # cuDNN would need a copy for each query
        return jax.nn.dot_product_attention(*narrowed, bias[:, None, None, :])
    chosen = _implementation(queries.shape, keys.shape, jnp.dtype(dtype))
    return jax.nn.dot_product_attention(*narrowed, implementation=chosen)


@cache
def _implementation(
    queries: tuple[int, ...], keys: tuple[int, ...], dtype: DTypeLike
) -> Literal["cudnn", "xla"]:
    """cuDNN never stores the logits, but takes only some cards, types and widths."""
    shapes = (jax.ShapeDtypeStruct(shape, dtype) for shape in (queries, keys, keys))
    try:
        with_cudnn = partial(jax.nn.dot_product_attention, implementation="cudnn")
        jax.jit(with_cudnn).lower(*shapes).compile()
    except (RuntimeError, ValueError):  # JAX has no public test but the attempt
        return "xla"
    return "cudnn"


def _on_cpu(
    queries: Heads, keys: Heads, values: Heads, bias: Bias | None, dtype: DTypeLike
) -> Heads:
    multiply = partial(jnp.matmul, preferred_element_type="f4")
    fits = queries.shape[1] * keys.shape[1] * keys.shape[2] <= _MOST_LOGITS

    def of_one_image(parts: tuple[Any, ...]) -> Array:
        def of_one_head(head: list[Array]) -> Array:
            query, key, value = head
            logits = multiply((query * query.shape[1] ** -0.5).astype(dtype), key.T.astype(dtype))
            logits = logits if bias is None else logits + parts[3][None, :]
            weights = jnp.exp(logits - logits.max(axis=1, keepdims=True))
            mixed = multiply(weights.astype(dtype), value.astype(dtype))
            return mixed / weights.sum(axis=1, keepdims=True)

        heads = [part.swapaxes(0, 1) for part in parts[:3]]
        mixed = jax.vmap(of_one_head)(heads) if fits else jax.lax.map(of_one_head, heads)
        return mixed.swapaxes(0, 1)

    # So few logits stay in the cache, which makes this over twice as quick as JAX's own.
    return jax.lax.map(of_one_image, (queries, keys, values, bias))
