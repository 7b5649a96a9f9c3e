"""The layers that attend to an image's regions: AT, and the Transformer block TF.

An image's captions or beams lie in consecutive rows, and share its keys and values.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from simnet.models.dropout import NO_DROPOUT, Dropout
from simnet.models.kernels.linear import Linear, laid_out
from simnet.models.kernels.packing import Packing
from simnet.models.key_value_cache import Cache
from simnet.models.layers import Layer, LayerSpec, LayerState

Regions = Float[Array, "images regions width"]
Rows = Float[Array, "rows width"]
Heads = Float[Array, "groups heads _places head_width"]

_HEAD_WIDTH, _MLP_RATIO = 64, 2
_WORD_GAIN, _POSITION_GAIN, _BRANCH_GAIN = 4.0, 0.5, 0.5  # so that none drowns the others at first
_BRANCHES = 3


class KeysAndValues(NamedTuple):
    keys: Array
    values: Array


class AttendingLayer(Layer):
    """Its output is its input plus what it adds, so its caller drops nothing from that input."""

    def project(self, regions: Regions) -> KeysAndValues:
        """All the work on an image that no word changes."""
        raise NotImplementedError

    def empty_state(self, rows: int, steps: int) -> LayerState:
        """The state before the first input, with room for that many."""
        return ()

    def attend(self, state: LayerState, x: Rows, image: KeysAndValues) -> tuple[LayerState, Rows]:
        """`step`, with the image."""
        raise NotImplementedError

    def attend_to_all(
        self, state: LayerState, x: Rows, image: KeysAndValues, packing: Packing, dropout: Dropout
    ) -> tuple[Rows, Float[Array, "images tokens_of_image regions"]]:
        """`teacher_force`, with the image. It gives the attention weights too."""
        raise NotImplementedError


class SoftAttention(AttendingLayer):
    """AT: h + σ(β·h) W Σ α_i v_i, with α = softmax(w · tanh(K v_i + Q h)). Xu et al., 2015."""

    def __init__(self, spec: LayerSpec, rngs: nnx.Rngs) -> None:
        width, inner = spec.width, max(spec.width // 4, 2)
        self.key, self.query = (Linear(width, inner, spec.precision, rngs) for _ in range(2))
        self.score = nnx.Param(jax.random.normal(rngs.params(), (inner,)) * inner**-0.5)
        self.gate = Linear(width, 1, "float32", rngs)
        self.output = Linear(width, width, spec.precision, rngs)

    def project(self, regions: Regions) -> KeysAndValues:
        return KeysAndValues(_on_last_axis(self.key, regions), regions)

    def attend(self, state: LayerState, x: Rows, image: KeysAndValues) -> tuple[LayerState, Rows]:
        seen, _ = self._look(self.query(x), image)
        return state, self._add(x, seen.reshape(x.shape))

    def attend_to_all(
        self, state: LayerState, x: Rows, image: KeysAndValues, packing: Packing, dropout: Dropout
    ) -> tuple[Rows, Array]:
        seen, weights = self._look(packing.by_caption(self.query(x)), image)
        return self._add(x, packing.packed(seen)), weights

    def _look(self, queries: Array, image: KeysAndValues) -> tuple[Array, Array]:
        queries = queries.reshape(len(image.keys), -1, 1, queries.shape[-1])
        weights = jax.nn.softmax(jnp.tanh(queries + image.keys[:, None]) @ self.score[...])
        return weights @ image.values, weights

    def _add(self, x: Rows, seen: Rows) -> Rows:
        return x + jax.nn.sigmoid(self.gate(x)) * self.output(seen)


class TransformerBlock(AttendingLayer):
    """TF: causal self-attention, attention to the regions, and an MLP, each after a layer norm.

    Of consecutive blocks, the first adds sinusoidal positions and the last normalises its output.
    Vaswani et al., 2017, with the norms where Xiong et al., 2020, put them.
    """

    def __init__(self, spec: LayerSpec, rngs: nnx.Rngs) -> None:
        self.width = width = spec.width
        most = max(width // _HEAD_WIDTH, 2)
        self.heads = max(count for count in range(1, most + 1) if width % count == 0)

        def linear(inputs: int, outputs: int, gain: float = 1.0) -> Linear:
            layer = Linear(inputs, outputs, spec.precision, rngs)
            layer.kernel[...] *= gain
            return layer

        self.is_first, self.input_gain = spec.below != "TF", 1.0 if spec.depth else _WORD_GAIN
        self.input = linear(spec.inputs, width) if spec.inputs != width else None
        self.self_norm, self.image_norm, self.mlp_norm = (LayerNorm(width) for _ in range(3))
        self.self_input = linear(width, 3 * width)
        self.self_output = linear(width, width, _BRANCH_GAIN)
        self.image_query, self.image_input = linear(width, width), linear(width, 2 * width)
        self.image_output = linear(width, width, _BRANCH_GAIN)
        self.mlp_input = linear(width, _MLP_RATIO * width)
        self.mlp_output = linear(_MLP_RATIO * width, width, _BRANCH_GAIN)
        self.last_norm = LayerNorm(width, _BRANCH_GAIN) if spec.above != "TF" else None

    def project(self, regions: Regions) -> KeysAndValues:
        keys, values = self._split_heads(_on_last_axis(self.image_input, regions), len(regions))
        return KeysAndValues(laid_out(keys.mT), laid_out(values))

    def empty_state(self, rows: int, steps: int) -> Cache:
        return Cache.empty(rows, steps, self.heads, self.width // self.heads)

    def attend(self, state: Cache, x: Rows, image: KeysAndValues) -> tuple[Cache, Rows]:
        x = self._enter(x, state.length)
        own = self.self_input(self.self_norm(x)).reshape(len(x), 3, self.heads, -1)
        query, key, value = jnp.unstack(own, axis=1)
        state = state.append(key, value)
        x += self.self_output(state.attend(query).reshape(x.shape))

        (queries,) = self._split_heads(self.image_query(self.image_norm(x)), len(image.keys))
        x += self.image_output(_attention(queries, *image)[0].reshape(x.shape))
        return state, self._leave(x, NO_DROPOUT)

    def attend_to_all(
        self, state: Cache, x: Rows, image: KeysAndValues, packing: Packing, dropout: Dropout
    ) -> tuple[Rows, Array]:
        x, steps = self._enter(x, state.length[0] + packing.step), len(packing.running)
        own = packing.by_caption(self.self_input(self.self_norm(x)))
        queries, *new = self._split_heads(own, len(own))
        keys, values = (
            jnp.concatenate([past.swapaxes(1, 2), part], axis=2)
            for past, part in zip(state[:2], new, strict=True)
        )
        is_cached = jnp.arange(state.keys.shape[1]) < state.length[0]
        is_visible = jnp.hstack([jnp.tile(is_cached[None], (steps, 1)), np.tri(steps, dtype=bool)])
        seen, _ = _attention(queries, keys.mT, values, is_visible)
        x += _drop(self.self_output(packing.packed(seen)), dropout.fork(0))

        own = packing.by_caption(self.image_query(self.image_norm(x)))
        seen, weights = _attention(self._split_heads(own, len(image.keys))[0], *image)
        x += _drop(self.image_output(packing.packed(seen)), dropout.fork(1))
        return self._leave(x, dropout.fork(2)), weights.mean(axis=1)

    def _enter(self, x: Rows, positions: Int[Array, " rows"]) -> Rows:
        if not self.is_first:
            return x
        column = np.arange(self.width)[None, :]
        angles = (
            positions[:, None] * 1e4 ** -(column // 2 * 2 / self.width) + column % 2 * np.pi / 2
        )
        x = self.input(x) if self.input else x
        return self.input_gain * x + _POSITION_GAIN * jnp.sin(angles)

    def _leave(self, x: Rows, dropout: Dropout) -> Rows:
        x += _drop(self.mlp_output(jax.nn.relu(self.mlp_input(self.mlp_norm(x)))), dropout)
        return self.last_norm(x) if self.last_norm else x

    def _split_heads(self, x: Float[Array, "*rows parts*width"], groups: int) -> list[Heads]:
        shape = groups, -1, self.heads, self.width // self.heads
        parts = jnp.split(x, x.shape[-1] // self.width, axis=-1)
        return [part.reshape(shape).swapaxes(1, 2) for part in parts]


class LayerNorm(nnx.Module):
    def __init__(self, width: int, gain: float = 1.0) -> None:
        self.scale, self.bias = nnx.Param(jnp.full(width, gain, "f4")), nnx.Param(jnp.zeros(width))

    def __call__(self, x: Rows) -> Rows:
        centred = x - x.mean(axis=1, keepdims=True)
        unit = centred * jax.lax.rsqrt(jnp.square(centred).mean(axis=1, keepdims=True) + 1e-5)
        return unit * self.scale[...][None, :] + self.bias[...][None, :]


def _attention(
    queries: Heads,
    keys: Float[Array, "groups heads head_width keys"],
    values: Heads,
    is_visible: Bool[Array, "queries keys"] | None = None,
) -> tuple[Float[Array, "groups queries width"], Float[Array, "groups heads queries keys"]]:
    """The keys come transposed, so that a search doesn't transpose the image's at every word."""
    scores = queries @ keys * queries.shape[3] ** -0.5
    if is_visible is not None:
        scores = jnp.where(is_visible[None, None], scores, -jnp.inf)
    weights = jax.nn.softmax(scores)
    seen = weights @ values
    return seen.swapaxes(1, 2).reshape(len(seen), seen.shape[2], -1), weights


def _drop(branch: Rows, dropout: Dropout) -> Rows:
    """A block's branches share the dropout of one layer."""
    return dropout.drop(branch, dropout.rates.dropout / _BRANCHES)


def _on_last_axis(layer: Linear, regions: Regions) -> Array:
    return layer(regions.reshape(-1, regions.shape[2])).reshape(*regions.shape[:2], -1)
