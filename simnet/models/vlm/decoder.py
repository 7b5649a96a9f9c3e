"""The decoder: a connector turns an image's regions into tokens of a prompt, which a Llama answers.

The prompt is read once for each image. All of its captions, or beams, attend to that one reading.
"""

from functools import lru_cache
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Float, Int

from data_tools.features.regions import ImageFeatures
from data_tools.io.tensor_files import Tensors
from simnet.encoders.weights import HUB_FILE
from simnet.models.base import Decoder, DecoderSpec, Forcing, Reading
from simnet.models.kernels.linear import matmul
from simnet.models.kernels.packing import pack
from simnet.models.vlm import llama
from simnet.models.vlm.base_model import CONNECTOR, HEAD, TEXT, BaseModel
from simnet.models.vlm.llama import Heads, Layer, Memory, Tokens
from simnet.models.vlm.tokenizer import SubwordTokenizer
from simnet.models.weights import Frozen
from simnet.runtime import Precision

# Adam's steps have one size whatever a weight's scale, so this factor is that of a learning rate.
# Saved weights are multiplied by it too, so another value needs a migration.
_CONNECTOR_RATE = 0.2
_MOST_TOKENS_KEPT = 1024  # for more, the backward pass computes each layer again, to save memory


class Written(NamedTuple):
    """The keys and values of each caption so far."""

    memory: Memory
    """Its arrays are rows x layers x kv_heads x steps x head_dim."""
    length: Int[Array, " rows"]


class VisionLanguageDecoder(Decoder):
    def __init__(self, spec: DecoderSpec, rngs: nnx.Rngs) -> None:
        assert isinstance(spec.tokenizer, SubwordTokenizer)
        self.tokenizer = spec.tokenizer
        # A step has few tokens, so a CPU would lose more in rounding the weights than it gains.
        self.precision: Precision = "float32" if jax.default_backend() == "cpu" else spec.precision
        self.config, base = spec.tokenizer.base.text, spec.tokenizer.base
        self.before, self.after = self.tokenizer.around_image(spec.config.prompt)
        layers, others = _on_device(base, base.file(HUB_FILE).stat().st_mtime_ns)
        self.layers, self.base = _all_frozen(layers), _all_frozen(others)

        adapters, rank, count = {}, spec.config.lora_rank, self.config.num_hidden_layers
        for name, product in llama.ADAPTED.items() if rank else ():
            inputs, outputs = self.config.products[product]
            down = jax.random.uniform(rngs.params(), (count, inputs, rank), minval=-1)
            adapters[f"{name}_down"] = nnx.Param(down * inputs**-0.5)
            adapters[f"{name}_up"] = nnx.Param(jnp.zeros((count, rank, outputs)))
        self.adapters = nnx.Dict(adapters)
        self.connector_change = nnx.Param(jnp.zeros(others["connector"].shape)) if rank else None

    def with_prompt(self, prompt: str) -> Self:
        copy = nnx.clone(self)
        copy.before, copy.after = self.tokenizer.around_image(prompt)
        return copy

    def start(self, features: Any, *, steps: int) -> tuple[Memory, Written]:
        x, images, length = self._prompts(features)
        turn = llama.rotation(jnp.tile(jnp.arange(length), images), self.config)

        def through(x: Tokens, weights: llama.Weights) -> tuple[Tokens, Memory]:
            layer = Layer(weights, self.config, self.precision)
            attended, memory = _among_themselves(*layer.project(x, turn), images)
            return layer.finish(x, attended[0]), memory

        prompts = jax.tree.map(_swapped, lax.scan(through, x, self._of_layers())[1])
        blank = jnp.zeros((*prompts.keys.shape[:3], steps, self.config.head_dim))
        return prompts, Written(Memory(blank, blank), jnp.zeros(images, jnp.int32))

    def start_in_training(self, images: Any, dropout: Any, steps: int) -> tuple[Memory, Written]:
        return self.start(images, steps=steps)

    def step(
        self, context: Memory, state: Written, ids: Int[Array, " rows"]
    ) -> tuple[Written, Float[Array, "rows vocabulary"]]:
        place, steps = state.length[0], state.memory.keys.shape[3]
        turn = llama.rotation(context.keys.shape[3] + state.length, self.config)

        def write(past: Array, new: Array, axis: int) -> Array:
            return lax.dynamic_update_index_in_dim(past, new, place, axis)

        def through(x: Tokens, numbered: tuple[Array, llama.Weights]) -> tuple[Tokens, Memory]:
            layer = Layer(numbered[1], self.config, self.precision)
            prompts, own = jax.tree.map(lambda part: part[:, numbered[0]], (context, state.memory))
            queries, keys, values = layer.project(x, turn)
            own = Memory(write(own.keys, keys, 2), write(own.values, values, 2))
            of_caption = llama.attend(queries, own, (jnp.arange(steps) <= place)[None, :])
            attended = llama.joined(llama.attend(queries, prompts), of_caption)
            return layer.finish(x, attended), Memory(keys, values)

        numbered = jnp.arange(self.config.num_hidden_layers), self._of_layers()
        x, new = lax.scan(through, self._words(ids), numbered)
        memory = jax.tree.map(lambda past, new: write(past, _swapped(new), 3), state.memory, new)
        return Written(memory, state.length + 1), self._logits(x)

    def read(self, images: Any, forcing: Forcing) -> Reading:
        """The products see the prompts and the captions as one row of tokens, without padding."""
        prompts, count, length = self._prompts(images)
        packing, (captions, steps) = pack(forcing.targets, forcing.capacity), forcing.targets.shape
        previous = jnp.maximum(forcing.targets[packing.row, packing.step - 1], 0)
        words = self._words(jnp.where(packing.step == 0, forcing.start, previous))
        positions = jnp.concatenate([jnp.tile(jnp.arange(length), count), length + packing.step])
        turn, split = llama.rotation(positions, self.config), len(prompts)

        def padded(heads: Heads) -> Heads:
            rows = packing.by_caption(heads[split:].reshape(len(words), -1))
            return rows.reshape(captions * steps, *heads.shape[1:])

        def through(x: Tokens, weights: llama.Weights) -> tuple[Tokens, None]:
            layer = Layer(weights, self.config, self.precision)
            projected = layer.project(x, turn)
            queries, keys, values = (part[:split] for part in projected)
            (of_prompts, _), memory = _among_themselves(queries, keys, values, count)
            queries, keys, values = map(padded, projected)
            own = _among_themselves(queries, keys, values, captions)[0]
            attended = llama.joined(llama.attend(queries, memory), own)
            of_captions = packing.packed(attended).reshape(-1, *of_prompts.shape[1:])
            return layer.finish(x, jnp.concatenate([of_prompts, of_captions])), None

        body = jax.checkpoint(through) if len(positions) > _MOST_TOKENS_KEPT else through
        x = lax.scan(body, jnp.concatenate([prompts, words]), self._of_layers())[0][split:]
        return Reading(self._logits(x), packing.targets, x, packing.step, packing.row, packing.real)

    def changes(self) -> Tensors:
        """What training added to each tensor of the base model, in that tensor's shape."""
        found = {}
        if self.connector_change is not None:
            found[CONNECTOR] = _CONNECTOR_RATE * np.asarray(self.connector_change[...]).T
            for name, product in llama.ADAPTED.items():
                down, up = (np.asarray(self.adapters[f"{name}_{n}"][...]) for n in ("down", "up"))
                for layer, change in enumerate(llama.LORA_SCALE * down @ up):
                    found[f"{TEXT}.layers.{layer}.{product}"] = change.T
        return found

    def _prompts(self, images: Any) -> tuple[Tokens, int, int]:
        """All but each prompt's last token, and the prompts' number and length."""
        regions, connector = ImageFeatures.of(images).regions, self.base["connector"][...]
        if self.connector_change is not None:
            connector = connector + _CONNECTOR_RATE * self.connector_change[...]
        count, flat = len(regions), regions.reshape(-1, regions.shape[2]).astype(jnp.float32)
        seen = matmul(flat, connector, self.precision).reshape(*regions.shape[:2], -1)
        before, after = (
            self.base["words"][...][np.array([ids] * count)]
            for ids in (self.before, self.after[:-1])
        )
        x = jnp.concatenate([before, seen, after], axis=1)
        return x.reshape(-1, x.shape[2]), count, x.shape[1]

    def _words(self, ids: Int[Array, " tokens"]) -> Tokens:
        return self.base["words"][...][jnp.where(ids == self.tokenizer.start, self.after[-1], ids)]

    def _logits(self, x: Tokens) -> Float[Array, "tokens vocabulary"]:
        x = llama.rms_norm(x, self.base["norm"][...], self.config)
        return matmul(x, self.base["head"][...], self.precision)

    def _of_layers(self) -> llama.Weights:
        return {name: each[...] for name, each in (*self.layers.items(), *self.adapters.items())}


def _among_themselves(
    queries: Heads, keys: Heads, values: Heads, texts: int
) -> tuple[tuple[Heads, Array], Memory]:
    """Each token attends to those before it in its own text. The texts are equally long."""
    memory = llama.remember(keys, values, texts, length := len(keys) // texts)
    return llama.attend(queries, memory, jnp.tri(length, dtype=bool)), memory


def _swapped(x: Array) -> Array:
    return x.swapaxes(0, 1)


def _all_frozen(arrays: llama.Weights) -> nnx.Dict:
    return nnx.Dict({name: Frozen(array) for name, array in arrays.items()})


@lru_cache(maxsize=1)  # a run builds its decoder several times
def _on_device(base: BaseModel, changed_at: int) -> tuple[llama.Weights, llama.Weights]:
    base.check_memory()
    tensors = base.read_weights()
    words = tensors[f"{TEXT}.embed_tokens"]
    others = {"words": words, "norm": tensors[f"{TEXT}.norm"]}
    others |= {"connector": tensors[CONNECTOR].T, "head": tensors.get(HEAD, words).T}
    with jax.ensure_compile_time_eval():
        return jax.tree.map(
            lambda array: jax.device_put(np.ascontiguousarray(array, np.float32)),
            (llama.stack_layers(tensors, base.text), others),
        )
