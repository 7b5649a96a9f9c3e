"""The language model: one tower of the similarity network, and then the captioner."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from simnet.config.model import ModelConfig
from simnet.models.dropout import NO_DROPOUT, Dropout
from simnet.models.kernels.linear import Linear, TiedLinear, matmul
from simnet.models.kernels.packing import Packing
from simnet.models.layers import (
    LAYERS,
    UPPER_GAIN,
    Layer,
    LayerSpec,
    LayerState,
    ProjectedLayer,
    RecurrentLayer,
)
from simnet.runtime import Precision

_EMBEDDING_DEVIATION, _TIED_DEVIATION = 0.3, 0.1
_GATE_SCALE = 0.2  # Adam moves all of the gate's weights alike, so its sum would jump about


class Statistic(nnx.Variable):
    """Measured on the training data, saved with the model, and never trained."""


class ImageContext(NamedTuple):
    """What the decoder needs of an image at every word."""

    beside_words: Float[Array, "images projected"] | None
    """par-inject: the image's share of the first layer's projected input."""
    beside_output: Float[Array, "images width"] | None
    """merge: what joins the top hidden layer."""
    word_prior: Float[Array, "images vocabulary"] | None
    """The log of how much likelier each word is for this image than for any."""


DecoderState = tuple[LayerState, ...]


class LayeredDecoder(nnx.Module):
    """`start` and `step` write a caption word by word. `teacher_force` reads whole captions."""

    def __init__(
        self,
        config: ModelConfig,
        feature_width: int,
        vocabulary_size: int,
        rngs: nnx.Rngs,
        precision: Precision = "float32",
        has_word_prior: bool = False,
    ) -> None:
        """With a word prior, that follows the features in each image's row."""
        self.config, self.precision = config, precision
        self.word_table: Float[Array, "vocabulary projected"] | None = nnx.data(None)
        width = config.hidden_size
        word_width = config.embedding_size or width
        concatenated = config.conditionings if config.join == "concatenate" else []

        self.feature_mean = Statistic(jnp.zeros(feature_width))
        self.feature_divisor = Statistic(jnp.ones(feature_width))
        image_widths = {"pre-inject": word_width, "par-inject": word_width}
        self.image = nnx.Dict(
            {
                name: Linear(feature_width, image_widths.get(name, width), precision, rngs)
                for name in config.conditionings
            }
        )
        deviation = _TIED_DEVIATION if config.tie_weights else _EMBEDDING_DEVIATION
        vectors = jax.random.normal(rngs.params(), (vocabulary_size, word_width))
        self.embedding = nnx.Param(deviation * vectors)

        self.first_inputs = inputs = word_width * (2 if "par-inject" in concatenated else 1)
        self.hidden: nnx.List[Layer] = nnx.List()
        for depth, kind in enumerate(config.hidden_layout):
            spec = LayerSpec(width if depth else inputs, width, depth, config.cell, precision)
            self.hidden.append(LAYERS[kind](spec, rngs))

        inputs = width * (2 if "merge" in concatenated else 1)
        self.output: nnx.List[Linear] = nnx.List()
        for _ in range(config.layout.count("MO")):
            self.output.append(Linear(inputs, width, precision, rngs))
            self.output[-1].kernel[...] *= UPPER_GAIN
            inputs = width
        self.words: Linear | TiedLinear = (
            TiedLinear(vocabulary_size, precision)
            if config.tie_weights
            else Linear(inputs, vocabulary_size, precision, rngs)
        )
        self.prior_gate = nnx.Param(jnp.zeros(inputs + 1)) if has_word_prior else None

    def start(
        self, features: Float[Array, "images features"], dropout: Dropout = NO_DROPOUT
    ) -> tuple[ImageContext, DecoderState]:
        """The state is the one in which the decoder has seen the image, and awaits START."""
        features, prior = jnp.split(features, [len(self.feature_mean[...])], axis=1)
        image = self._project_image(features, dropout.fork(0))
        zeros = jnp.zeros((len(features), self.config.hidden_size))
        state = tuple(layer.start(image.get("init-inject", zeros)) for layer in self.hidden)
        beside_words = self._project_beside(image["par-inject"]) if "par-inject" in image else None
        context = ImageContext(beside_words, image.get("merge"), prior if prior.size else None)
        if "pre-inject" in image:
            projected, is_zero = (
                self._project_words(image["pre-inject"]),
                "init-inject" not in image,
            )
            state, _ = self._advance(context, state, projected, dropout.fork(1), is_zero)
        return context, state

    def step(
        self, context: ImageContext, state: DecoderState, word_ids: Int[Array, " rows"]
    ) -> tuple[DecoderState, Float[Array, "rows vocabulary"]]:
        context = jax.tree.map(lambda part: part.repeat(len(word_ids) // len(part), 0), context)
        if self.word_table is None:
            projected = self._project_words(self.embedding[word_ids])
        else:
            projected = self.word_table[word_ids]
        state, top = self._advance(context, state, projected, NO_DROPOUT)
        return state, self._output_layers(top, context, NO_DROPOUT)

    @jax.jit
    def for_search(self) -> "LayeredDecoder":
        """A copy that has projected every word in advance, which saves a product in each `step`."""
        copy = nnx.clone(self)
        copy.word_table = self._project_words(self.embedding[...])
        return copy

    def teacher_force(
        self,
        context: ImageContext,
        state: DecoderState,
        packing: Packing,
        dropout: Dropout = NO_DROPOUT,
    ) -> tuple[Float[Array, "tokens width"], Float[Array, "tokens vocabulary"]]:
        """The top hidden layer and the logits at each token of whole captions."""
        masks, every_token = _for_tokens(dropout.fork(2), packing), jnp.arange(len(packing.rank))
        context = jax.tree.map(lambda part: part[packing.row], context)
        vectors, source = self.embedding[packing.distinct_inputs], packing.input_places
        if masks.rates.input_dropout:  # a word's uses now differ, and can't share a projection
            vectors, source = masks.drop(vectors[source], masks.rates.input_dropout), every_token
        projected = self._project_words(vectors)
        if context.beside_words is not None:
            projected, source = projected[source] + context.beside_words, every_token

        top = self.hidden[0].teacher_force(state[0], projected, source, packing)
        for depth, layer in list(enumerate(self.hidden))[1:]:
            top = layer.teacher_force(
                state[depth], self._input(depth, top, masks), every_token, packing
            )
        return top, self._output_layers(top, context, _for_tokens(dropout.fork(3), packing))

    def _project_words(self, vectors: Float[Array, "rows word"]) -> Float[Array, "rows projected"]:
        """The words' share of the first layer's input, which takes its first columns."""
        if not isinstance(first := self.hidden[0], ProjectedLayer):
            return jnp.pad(vectors, ((0, 0), (0, self.first_inputs - vectors.shape[1])))
        product = matmul(vectors, first.input.kernel[: vectors.shape[1]], self.precision)
        return product + first.input.bias[...][None, :]

    def _project_beside(self, image: Float[Array, "rows word"]) -> Float[Array, "rows projected"]:
        """The image's share: the last columns if it is concatenated, and all of them if added."""
        if not isinstance(first := self.hidden[0], ProjectedLayer):
            return jnp.pad(image, ((0, 0), (self.first_inputs - image.shape[1], 0)))
        return matmul(image, first.input.kernel[-image.shape[1] :], self.precision)

    def _input(self, depth: int, below: Float[Array, "rows width"], dropout: Dropout) -> Array:
        layer, x = self.hidden[depth], dropout.fork(depth).drop(below, dropout.rates.dropout)
        return layer.input(x) if isinstance(layer, ProjectedLayer) else x

    def _project_image(
        self, features: Float[Array, "rows features"], dropout: Dropout
    ) -> dict[str, Float[Array, "rows _"]]:
        centred = features.astype(jnp.float32) - self.feature_mean[...][None, :]
        standard = centred / self.feature_divisor[...][None, :]
        standard = dropout.drop(standard, dropout.rates.feature_dropout)
        image = {name: dense(standard) for name, dense in self.image.items()}
        return jax.tree.map(jax.nn.relu, image) if self.config.image_activation == "relu" else image

    def _advance(
        self,
        context: ImageContext,
        state: DecoderState,
        projected: Float[Array, "rows projected"],
        dropout: Dropout,
        is_zero: bool = False,
    ) -> tuple[DecoderState, Float[Array, "rows width"]]:
        x = projected if context.beside_words is None else projected + context.beside_words
        states = []
        for depth, (layer, before) in enumerate(zip(self.hidden, state, strict=True)):
            x = self._input(depth, x, dropout) if depth else x
            shortcut = {"is_zero": is_zero} if isinstance(layer, RecurrentLayer) else {}
            after, x = layer.step(before, x, **shortcut)
            states.append(after)
        return tuple(states), x

    def _output_layers(
        self,
        top: Float[Array, "rows width"],
        context: ImageContext,
        dropout: Dropout,
    ) -> Float[Array, "rows vocabulary"]:
        if (image := context.beside_output) is not None:
            top = top + image if self.config.join == "add" else jnp.hstack([top, image])
        top = dropout.drop(top, dropout.rates.dropout)
        for depth, dense in enumerate(self.output):
            top = dropout.fork(depth).drop(jax.nn.relu(dense(top)), dropout.rates.dropout)
        if isinstance(self.words, TiedLinear):
            logits = self.words(top, self.embedding[...])
        else:
            logits = self.words(top)
        if self.prior_gate is None or context.word_prior is None:
            return logits
        # The state sets the prior's weight at each word.
        trust = jax.nn.softplus(_GATE_SCALE * (top @ self.prior_gate[:-1]) + self.prior_gate[-1])
        return logits + trust[:, None] * context.word_prior


def _for_tokens(dropout: Dropout, packing: Packing) -> Dropout:
    return dropout.take(packing.row).fork(packing.step)
