"""Llama's layers (Touvron et al., 2023), with low-rank adapters (LoRA; Hu et al., 2022).

Every weight has a first axis of layers, so that one layer's code is compiled for them all.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from data_tools.io.tensor_files import Tensors
from simnet.models.kernels.linear import matmul
from simnet.models.vlm.base_model import TEXT, LlamaConfig
from simnet.runtime import Precision

Tokens = Float[Array, "tokens width"]
Heads = Float[Array, "tokens _heads head_dim"]
Weights = dict[str, Float[Array, "..."]]

ADAPTED = {name: f"self_attn.{name}_proj" for name in ("q", "v", "o")}
"""The products that have adapters."""
LORA_SCALE = 2.0  # α / r


class Memory(NamedTuple):
    """One layer's keys and values, or with one more axis in front those of all layers."""

    keys: Float[Array, "*groups kv_heads places head_dim"]
    values: Float[Array, "*groups kv_heads places head_dim"]


def stack_layers(tensors: Tensors, config: LlamaConfig) -> Tensors:
    """A checkpoint's layers in float32. Kernels are inputs x outputs, which is quickest."""

    def stacked(*names: str) -> np.ndarray:
        of_layers = (
            np.concatenate([tensors[f"{TEXT}.layers.{layer}.{name}"] for name in names]).T
            for layer in range(config.num_hidden_layers)
        )
        return np.array([each.astype(np.float32) for each in of_layers], order="C")

    return {
        "attention_norm": stacked("input_layernorm"),
        "qkv": stacked("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        "o": stacked("self_attn.o_proj"),
        "mlp_norm": stacked("post_attention_layernorm"),
        "gate_up": stacked("mlp.gate_proj", "mlp.up_proj"),
        "down": stacked("mlp.down_proj"),
    }


class Layer(NamedTuple):
    weights: Weights
    """One layer of `stack_layers`, and of any adapters."""
    config: LlamaConfig
    precision: Precision

    def project(self, x: Tokens, turn: Callable[[Heads], Heads]) -> tuple[Heads, Heads, Heads]:
        """Queries, keys and values."""
        config, x = self.config, rms_norm(x, self.weights["attention_norm"], self.config)
        ends = config.head_dim * np.cumsum([config.num_attention_heads, config.num_key_value_heads])
        queries, keys, values = jnp.split(self._times(x, "qkv"), ends, axis=1)
        parts = self._adapted(queries, x, "q"), keys, self._adapted(values, x, "v")
        queries, keys, values = (part.reshape(len(x), -1, config.head_dim) for part in parts)
        return turn(queries) * config.head_dim**-0.5, turn(keys), values

    def finish(self, x: Tokens, attended: Heads) -> Tokens:
        attended = attended.reshape(len(x), -1)
        x += self._adapted(self._times(attended, "o"), attended, "o")
        both = self._times(rms_norm(x, self.weights["mlp_norm"], self.config), "gate_up")
        gate, value = jnp.split(both, 2, axis=1)
        return x + self._times(jax.nn.silu(gate) * value, "down")

    def _times(self, x: Tokens, name: str) -> Tokens:
        return matmul(x, self.weights[name], self.precision)

    def _adapted(self, product: Tokens, x: Tokens, name: str) -> Tokens:
        if f"{name}_down" not in self.weights:
            return product
        return product + LORA_SCALE * x @ self.weights[f"{name}_down"] @ self.weights[f"{name}_up"]


def rms_norm(x: Tokens, weight: Float[Array, " width"], config: LlamaConfig) -> Tokens:
    mean_square = jnp.square(x).mean(axis=1, keepdims=True)
    return x * jax.lax.rsqrt(mean_square + config.rms_norm_eps) * weight[None, :]


def rotation(positions: Int[Array, " tokens"], config: LlamaConfig) -> Callable[[Heads], Heads]:
    """Rotary positions (Su et al., 2021), which pair a head's first half with its second."""
    speeds = config.rope_theta ** -(np.arange(0, config.head_dim, 2) / config.head_dim)
    angles = positions[:, None, None] * speeds.astype(np.float32)[None, None, :]
    return partial(_turned, jnp.cos(angles), jnp.sin(angles))


def _turned(cos: Array, sin: Array, heads: Heads) -> Heads:
    first, second = jnp.split(heads, 2, axis=2)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=2)


def remember(keys: Heads, values: Heads, *shape: int) -> Memory:
    """`shape` is that of the tokens, and ends with their places in a text."""
    return Memory(*(x.reshape(*shape, *x.shape[1:]).swapaxes(-2, -3) for x in (keys, values)))


def attend(
    queries: Heads, memory: Memory, sees: Bool[Array, "queries places"] | None = None
) -> tuple[Heads, Float[Array, "tokens heads 1"]]:
    """Each group of the memory serves an equal share of the queries, which are consecutive.

    It also returns the log of the softmax's divisor, for `joined`.
    """
    groups, kv_heads, _, width = memory.keys.shape
    shape = groups, kv_heads, len(queries) // groups, queries.shape[1] // kv_heads
    # The heads that share their keys are further rows of one product.
    rows = queries.reshape(groups, shape[2], kv_heads, -1).swapaxes(1, 2)
    scores = rows.reshape(groups, kv_heads, -1, width) @ memory.keys.swapaxes(2, 3)
    if sees is not None:
        scores = jnp.where(sees.repeat(shape[3], axis=0)[None, None], scores, -jnp.inf)
    top = jax.lax.stop_gradient(scores.max(axis=3, keepdims=True))
    weights = jnp.exp(scores - top)
    total = weights.sum(axis=3, keepdims=True)

    def by_token(x: Array) -> Array:
        return x.reshape(*shape, -1).swapaxes(1, 2).reshape(*queries.shape[:2], -1)

    return by_token(weights @ memory.values / total), by_token(top + jnp.log(total))


def joined(first: tuple[Heads, Array], second: tuple[Heads, Array]) -> Heads:
    """Attention over two memories at once, from `attend` over each."""
    return second[0] + jax.nn.sigmoid(first[1] - second[1]) * (first[0] - second[0])
