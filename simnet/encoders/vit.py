"""One Vision Transformer (Dosovitskiy et al., 2021) for SigLIP, CLIP, DINOv2 and plain ViT.

SigLIP pools its patches by attention. The others add a class token, and take its last state.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from simnet.encoders.attention import attend
from simnet.encoders.catalog import EncoderSpec, ViTConfig
from simnet.encoders.layers import (
    Conv,
    Dense,
    Maps,
    Network,
    PackedDense,
    Pooled,
    Regions,
    along_channels,
    as_regions,
    parameter,
    with_packed_layers,
)
from simnet.encoders.merging import Groups, merge

Tokens = Float[Array, "images _tokens width"]
Keys = Float[Array, "images _tokens head_width"]
Sizes = Float[Array, "images _tokens"]


def _swiglu(x: Array) -> Array:
    gate, value = jnp.split(x, 2, axis=-1)
    return nnx.silu(gate) * value


_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    # These are looked up late, so that the converter to ONNX can put its own in their place.
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "gelu_new": lambda x: jax.nn.gelu(x, approximate=True),
    "gelu_pytorch_tanh": lambda x: jax.nn.gelu(x, approximate=True),
    "quick_gelu": lambda x: x * nnx.sigmoid(1.702 * x),
    "relu": nnx.relu,
    "swiglu": _swiglu,
}


class ViT(Network):
    is_convolutional = False
    may_merge_tokens = True

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__(spec)
        assert spec.vit
        self.config = config = spec.vit
        parts: dict[str, Any] = {
            "embeddings": Embeddings(config),
            "encoder": Blocks(config),
            "post_layernorm": LayerNorm(config),
        }
        if config.family == "siglip":
            parts["head"] = PoolingHead(config)
        if config.family == "clip":
            parts["pre_layrnorm"] = LayerNorm(config)  # the checkpoints' own spelling
        self.vision_model: nnx.Dict[Any] = nnx.Dict(parts)
        outputs = config.projection_dim
        self.visual_projection = Dense(config.hidden_size, outputs, bias=False) if outputs else None

    def in_precision(self, dtype: DTypeLike) -> tuple[Network, DTypeLike]:
        """The residual stream stays in float32: its few huge values would swamp bfloat16's sums."""
        if jnp.dtype(dtype) == jnp.float32:
            return self, dtype
        return with_packed_layers(self, dtype), "float32"

    def trunk(self, images: Maps) -> Tokens:
        parts = self.vision_model
        tokens = parts["embeddings"](images)
        merges = self.spec.fast and self.may_merge_tokens
        encoder = parts["encoder"].merging if merges else parts["encoder"]
        if self.config.family == "clip":
            return encoder(parts["pre_layrnorm"](tokens))
        return parts["post_layernorm"](encoder(tokens))

    def regions_among(self, tokens: Tokens) -> Regions:
        return tokens if self.config.family == "siglip" else tokens[:, 1:]

    def pool(self, regions: Tokens) -> Pooled:
        if self.config.family == "siglip":
            return self.vision_model["head"](regions)
        summary = regions[:, 0]
        if self.config.family == "clip":
            summary = self.vision_model["post_layernorm"](summary)
        return self.visual_projection(summary) if self.visual_projection else summary


class VisionTower(ViT):
    """A vision-language model's SigLIP. It has no head, and a region is a square of patches."""

    may_merge_tokens = False  # its connector reads every patch

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__(spec)
        del self.vision_model["head"]

    def regions_among(self, tokens: Tokens) -> Regions:
        side, joined = self.spec.region_grid, self.spec.patches_in_region
        squares = tokens.reshape(len(tokens), side, joined, side, -1).swapaxes(2, 3)
        return squares.reshape(len(tokens), side**2, -1)

    def pool(self, regions: Tokens) -> Pooled:
        return regions.mean(axis=1)


class Embeddings(nnx.Module):
    def __init__(self, config: ViTConfig) -> None:
        width, patch = config.hidden_size, config.patch_size
        has_class = config.family != "siglip"
        self.side = config.image_size // patch
        self.interpolates = config.family == "dinov2"
        self.patch_embedding = Conv(
            3, width, patch, stride=patch, padded=False, bias=config.family != "clip"
        )
        self.class_embedding = parameter(width) if has_class else None
        self.position_embedding = nnx.Dict(weight=parameter(self.side**2 + has_class, width))

    def __call__(self, images: Maps) -> Tokens:
        maps, positions = self.patch_embedding(images), self.position_embedding["weight"][...]
        of_class, of_patches = jnp.split(positions, [len(positions) - self.side**2])
        if (side := maps.shape[1]) != self.side:
            of_patches = self.at_side(of_patches, side)
        tokens = as_regions(maps) + of_patches.astype(maps.dtype)[None]
        if self.class_embedding is None:
            return tokens
        first = (self.class_embedding[...][None] + of_class).astype(maps.dtype)
        return jnp.concatenate([first[None].repeat(len(tokens), axis=0), tokens], axis=1)

    def at_side(self, positions: Float[Array, "old width"], side: int) -> Float[Array, "new width"]:
        """The patches' position vectors, for a picture of another size."""
        square = positions.reshape(self.side, self.side, -1)
        weights = (_bicubic if self.interpolates else _nearest)(self.side, side)
        return jnp.einsum("ay,bx,yxc->abc", weights, weights, square).reshape(side**2, -1)


class Blocks(nnx.Module):
    def __init__(self, config: ViTConfig) -> None:
        self.layers = nnx.List(Block(config) for _ in range(config.num_hidden_layers))

    def __call__(self, tokens: Tokens) -> Tokens:
        for block in self.layers:
            tokens = _through(block, tokens)
        return tokens

    def merging(self, tokens: Tokens) -> Tokens:
        """An approximation, in which the blocks get ever fewer tokens."""
        groups = Groups.singles(*tokens.shape[:2])
        for depth, block in zip(np.linspace(0, 1, len(self.layers)), self.layers, strict=True):
            tokens, groups = merge(*block.attend(tokens, sizes=groups.sizes), groups, depth)
            tokens = block.feed_forward(tokens)
        return groups.spread(tokens)


class Block(nnx.Module):
    def __init__(self, config: ViTConfig) -> None:
        self.layer_norm1, self.self_attn = LayerNorm(config), SelfAttention(config)
        self.layer_norm2, self.mlp = LayerNorm(config), MLP(config)
        self.layer_scale1 = parameter(config.hidden_size) if config.family == "dinov2" else None
        self.layer_scale2 = parameter(config.hidden_size) if config.family == "dinov2" else None

    def __call__(self, tokens: Tokens, wanted: slice = slice(None)) -> Tokens:
        """The new states of the `wanted` tokens."""
        return self.feed_forward(self.attend(tokens, wanted)[0])

    def attend(
        self, tokens: Tokens, wanted: slice = slice(None), sizes: Sizes | None = None
    ) -> tuple[Tokens, Keys]:
        attended, keys = self.self_attn(self.layer_norm1(tokens), wanted, sizes)
        return tokens[:, wanted] + _scaled(attended, self.layer_scale1), keys

    def feed_forward(self, tokens: Tokens) -> Tokens:
        return tokens + _scaled(self.mlp(self.layer_norm2(tokens)), self.layer_scale2)


_through = jax.jit(Block.__call__)  # all blocks then share one trace, which shortens the start


class PoolingHead(nnx.Module):
    def __init__(self, config: ViTConfig) -> None:
        self.probe = parameter(1, 1, config.hidden_size)
        self.attention = ProbeAttention(config)
        self.layernorm, self.mlp = LayerNorm(config), MLP(config)

    def __call__(self, tokens: Tokens) -> Pooled:
        summary = self.attention(self.probe[0, 0], tokens)
        return summary + self.mlp(self.layernorm(summary))


class SelfAttention(nnx.Module):
    def __init__(self, config: ViTConfig) -> None:
        width, self.heads = config.hidden_size, config.num_attention_heads
        self.q_proj, self.k_proj, self.v_proj = (
            Dense(width, width, config.qkv_bias) for _ in range(3)
        )
        self.out_proj, self.attend = Dense(width, width), attend

    def __call__(self, tokens: Tokens, wanted: slice, sizes: Sizes | None) -> tuple[Tokens, Keys]:
        """The output, and the keys' mean over heads. `sizes` weights tokens that were merged."""
        projected = self.q_proj(tokens[:, wanted]), self.k_proj(tokens), self.v_proj(tokens)
        queries, keys, values = (x.reshape(*x.shape[:2], self.heads, -1) for x in projected)
        dtype = self.q_proj.kernel.dtype if isinstance(self.q_proj, PackedDense) else keys.dtype
        mixed = self.attend(queries, keys, values, None if sizes is None else jnp.log(sizes), dtype)
        return self.out_proj(mixed.reshape(projected[0].shape)), keys.mean(axis=2)


class ProbeAttention(nnx.Module):
    def __init__(self, config: ViTConfig) -> None:
        width, self.heads = config.hidden_size, config.num_attention_heads
        self.in_proj_weight, self.in_proj_bias = parameter(3 * width, width), parameter(3 * width)
        self.out_proj = Dense(width, width)

    def __call__(self, probe: Float[Array, " width"], tokens: Tokens) -> Pooled:
        """With one query, it is cheaper to project that and the result than every token."""
        width = len(probe)
        to_query, to_key, to_value = self.in_proj_weight[...].reshape(3, self.heads, -1, width)
        query_bias, _, value_bias = self.in_proj_bias[...].reshape(3, self.heads, -1)
        query = (to_query @ probe + query_bias) * (width // self.heads) ** -0.5
        logits = jnp.einsum("ntw,hw->nht", tokens, jnp.einsum("hd,hdw->hw", query, to_key))
        means = jax.nn.softmax(logits) @ tokens
        values = jnp.einsum("nhw,hdw->nhd", means, to_value) + value_bias[None]
        return self.out_proj(values.reshape(-1, width).astype(tokens.dtype))


class MLP(nnx.Module):
    def __init__(self, config: ViTConfig) -> None:
        width, inner, self.kind = config.hidden_size, config.intermediate_size, config.hidden_act
        self.fc1 = Dense(width, inner * (2 if self.kind == "swiglu" else 1))
        self.fc2 = Dense(inner, width)

    def __call__(self, tokens: Tokens) -> Tokens:
        return self.fc2(_ACTIVATIONS[self.kind](self.fc1(tokens)))


class LayerNorm(nnx.Module):
    def __init__(self, config: ViTConfig) -> None:
        self.weight, self.bias = parameter(config.hidden_size), parameter(config.hidden_size)
        self.epsilon = config.layer_norm_eps

    def __call__(self, tokens: Array) -> Array:
        unit = jax.nn.standardize(  # type: ignore[call-arg]  # its stub lacks `algorithm`
            tokens.astype(jnp.float32), epsilon=self.epsilon, algorithm="stable"
        )
        scale, shift = along_channels(self.weight[...], unit), along_channels(self.bias[...], unit)
        return (unit * scale + shift).astype(tokens.dtype)


def _scaled(tokens: Tokens, scale: nnx.Param | None) -> Tokens:
    return tokens if scale is None else tokens * along_channels(scale[...], tokens)


def _nearest(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """Weights that pick the nearest position, for networks not trained on interpolated ones."""
    return np.eye(old, dtype=np.float32)[((np.arange(new) + 0.5) * old / new).astype(int)]


def _bicubic(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """PyTorch's interpolation, which DINOv2 was trained with. JAX's has another kernel and edge."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)[None, :]
    d, a = np.abs(taps - centres[:, None]), -0.75
    kernel = np.where(d <= 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d - 1) * (d - 2) ** 2)
    weights = np.zeros((new, old), np.float32)
    np.add.at(weights, (np.arange(new)[:, None], taps.clip(0, old - 1)), kernel)
    return weights
