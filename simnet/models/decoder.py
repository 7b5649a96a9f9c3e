"""The language model: one tower of the similarity network, and then the captioner."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from data_tools.features.regions import ImageFeatures
from data_tools.text.batching import Capacity
from simnet.config.model import ModelConfig
from simnet.models.attention import AttendingLayer, KeysAndValues, LayerNorm, Regions
from simnet.models.base import Decoder, DecoderSpec, Forcing, Reading
from simnet.models.dropout import NO_DROPOUT, Dropout
from simnet.models.kernels.linear import Linear, TiedLinear, matmul, transposed
from simnet.models.kernels.packing import Packing, pack
from simnet.models.kernels.shortlist import Shortlist
from simnet.models.layer_kinds import LAYERS
from simnet.models.layers import (
    UPPER_GAIN,
    Layer,
    LayerSpec,
    LayerState,
    ProjectedLayer,
    RecurrentLayer,
)
from simnet.runtime import Precision

_EMBEDDING_DEVIATION, _TIED_DEVIATION = 0.3, 0.1
_REGIONS_OF_A_VECTOR = 4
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
    regions: tuple[KeysAndValues | None, ...] = ()
    """For each hidden layer that attends."""

    def for_rows(self, images: Int[Array, " rows"]) -> "ImageContext":
        """A copy for each row of all but the regions, which an image's rows share."""
        own = jax.tree.map(lambda part: part[images], self._replace(regions=()))
        return own._replace(regions=self.regions)


DecoderState = tuple[LayerState, ...]


class RegionProjection(nnx.Module):
    """What all attending layers see. With a `region_width` of 0, that is made of the vector."""

    def __init__(
        self,
        feature_width: int,
        region_width: int,
        width: int,
        precision: Precision,
        rngs: nnx.Rngs,
    ) -> None:
        self.mean = Statistic(jnp.zeros(region_width)) if region_width else None
        self.divisor = Statistic(jnp.ones(region_width)) if region_width else None
        outputs = width * (1 if region_width else _REGIONS_OF_A_VECTOR)
        self.linear = Linear(region_width or feature_width, outputs, precision, rngs)
        self.norm = LayerNorm(width)

    def __call__(
        self, vectors: Float[Array, "images features"], regions: Array | None, dropout: Dropout
    ) -> Regions:
        """The vectors have been standardised."""
        rows, width = vectors, len(self.norm.bias[...])
        if self.mean is not None and self.divisor is not None and regions is not None:
            centred = regions.astype(jnp.float32) - self.mean[...][None, None, :]
            flat = (centred / self.divisor[...][None, None, :]).reshape(len(regions), -1)
            rows = dropout.drop(flat, dropout.rates.feature_dropout).reshape(-1, regions.shape[2])
        projected = jax.nn.relu(self.linear(rows)).reshape(-1, width)
        return self.norm(projected).reshape(len(vectors), -1, width)


class LayeredDecoder(Decoder):
    """`start` and `step` write a caption word by word. `read` takes whole captions."""

    def __init__(
        self,
        config: ModelConfig,
        feature_width: int,
        vocabulary_size: int,
        rngs: nnx.Rngs,
        precision: Precision = "float32",
        has_word_prior: bool = False,
        region_width: int = 0,
    ) -> None:
        """With a word prior, that follows the features in each image's row."""
        self.config, self.precision = config, precision
        self.word_table: Float[Array, "vocabulary projected"] | None = nnx.data(None)
        self.tied_kernel: Float[Array, "last vocabulary"] | None = nnx.data(None)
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
        kinds = ["", *config.layout, ""]
        for depth, kind in enumerate(config.hidden_layout):
            place = depth, config.cell, precision, kinds[depth], kinds[depth + 2]
            spec = LayerSpec(width if depth else inputs, width, *place)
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
        attends = any(isinstance(layer, AttendingLayer) for layer in self.hidden)
        sizes = feature_width, region_width, width
        self.regions = RegionProjection(*sizes, precision, rngs) if attends else None

    @classmethod
    def from_spec(cls, spec: DecoderSpec, rngs: nnx.Rngs) -> "LayeredDecoder":
        sizes = spec.feature_width - spec.prior_width, spec.tokenizer.size
        extras = spec.prior_width > 0, spec.region_width
        return cls(spec.config, *sizes, rngs, spec.precision, *extras)

    def start(
        self,
        images: Float[Array, "images features"] | ImageFeatures,
        dropout: Dropout = NO_DROPOUT,
        *,
        steps: int = 0,
    ) -> tuple[ImageContext, DecoderState]:
        """The state is the one in which the decoder has seen the image, and awaits START.

        It has room for `steps` calls of `step`. Teacher forcing needs none.
        """
        features, regions = ImageFeatures.of(images)
        features, prior = jnp.split(features, [len(self.feature_mean[...])], axis=1)
        if prior.size:  # it says nothing of the words that the decoder learned later
            prior = jnp.pad(prior, ((0, 0), (0, len(self.embedding[...]) - prior.shape[1])))
        standard = self._standardise(features, dropout.fork(0))
        image = {name: dense(standard) for name, dense in self.image.items()}
        if self.config.image_activation == "relu":
            image = jax.tree.map(jax.nn.relu, image)
        zeros = jnp.zeros((len(features), self.config.hidden_size))
        state = tuple(
            layer.empty_state(len(features), steps + ("pre-inject" in image))
            if isinstance(layer, AttendingLayer)
            else layer.start(image.get("init-inject", zeros))
            for layer in self.hidden
        )
        seen = self.regions(standard, regions, dropout.fork(4)) if self.regions else zeros
        by_layer = tuple(
            layer.project(seen) if isinstance(layer, AttendingLayer) else None
            for layer in self.hidden
        )
        beside_words = self._project_beside(image["par-inject"]) if "par-inject" in image else None
        context = ImageContext(
            beside_words, image.get("merge"), prior if prior.size else None, by_layer
        )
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
        context = context.for_rows(_images_of(jnp.arange(len(word_ids)), len(word_ids), context))
        if self.word_table is None:
            projected = self._project_words(self.embedding[word_ids])
        else:
            projected = self.word_table[word_ids]
        state, top = self._advance(context, state, projected, NO_DROPOUT)
        return state, self._logits(
            self._output_layers(top, context, NO_DROPOUT), context.word_prior
        )

    @jax.jit
    def for_search(self) -> "LayeredDecoder":
        """A copy that has projected every word in advance, which saves a product in each `step`."""
        copy = nnx.clone(self)
        copy.word_table = self._project_words(self.embedding[...])
        copy.tied_kernel = self.embedding[...].T if self.config.tie_weights else None
        return copy

    def start_in_training(
        self, images: Any, dropout: Dropout, steps: int
    ) -> tuple[ImageContext, DecoderState]:
        return self.start(images, dropout, steps=steps)

    def mean_word(self, shares: Float[Array, "rows vocabulary"]) -> Float[Array, "rows width"]:
        return matmul(shares, self.embedding[...], self.precision)

    def read(self, images: Any, forcing: Forcing) -> Reading:
        """The captions are packed, so that no work is spent on padding."""
        packing = pack(forcing.targets, forcing.capacity)
        started = self.start(images, forcing.dropout)
        dropout, shortlist = forcing.caption_dropout, forcing.shortlist
        hidden, logits = self.teacher_force(*started, packing, dropout, shortlist)
        targets = jnp.zeros_like(packing.targets) if shortlist else packing.targets
        return Reading(logits, targets, hidden, packing.step, packing.row, packing.real)

    def teacher_force(
        self,
        context: ImageContext,
        state: DecoderState,
        packing: Packing,
        dropout: Dropout = NO_DROPOUT,
        shortlist: Shortlist | None = None,
    ) -> tuple[Float[Array, "tokens width"], Float[Array, "tokens vocabulary"]]:
        """The top hidden layer and the logits at each token of whole captions.

        Each image may have several captions, in consecutive rows. `dropout` has a seed for each.
        """
        images = _images_of(packing.row, len(packing.by_length), context)
        own = context.for_rows(images)
        top, _ = self._hidden_layers(own, state, packing, _for_tokens(dropout.fork(2), packing))
        last = self._output_layers(top, own, _for_tokens(dropout.fork(3), packing))
        if shortlist is None:
            return top, self._logits(last, own.word_prior)
        return top, self._shortlisted(last, context.word_prior, images, packing.targets, shortlist)

    def attention(
        self, context: ImageContext, state: DecoderState, words: Int[Array, "captions steps"]
    ) -> Float[Array, "captions steps regions"]:
        """Where the decoder looks as it predicts each word: the mean over layers and heads."""
        packing = pack(words, Capacity(words.size, words.size))
        context = context.for_rows(_images_of(packing.row, len(packing.by_length), context))
        _, weights = self._hidden_layers(context, state, packing, NO_DROPOUT)
        return jnp.stack(weights).mean(0).reshape(*words.shape, -1)

    def _hidden_layers(
        self, context: ImageContext, state: DecoderState, packing: Packing, masks: Dropout
    ) -> tuple[Float[Array, "tokens width"], list[Array]]:
        captions, every_token = len(packing.by_length), jnp.arange(len(packing.rank))
        state = jax.tree.map(lambda part: part.repeat(captions // len(part), 0), state)
        vectors, source = self.embedding[packing.distinct_inputs], packing.input_places
        if masks.rates.input_dropout:  # a word's uses now differ, and can't share a projection
            vectors, source = masks.drop(vectors[source], masks.rates.input_dropout), every_token
        projected = self._project_words(vectors)
        if context.beside_words is not None:
            projected, source = projected[source] + context.beside_words, every_token

        x, attention = projected, []
        for depth, (layer, image) in enumerate(zip(self.hidden, context.regions, strict=True)):
            if isinstance(layer, AttendingLayer) and image is not None:
                x, own_masks = x if depth else x[source], masks.fork(depth)
                x, weights = layer.attend_to_all(state[depth], x, image, packing, own_masks)
                attention.append(weights)
            elif depth:
                x = layer.teacher_force(
                    state[depth], self._input(depth, x, masks), every_token, packing
                )
            else:
                x = layer.teacher_force(state[0], x, source, packing)
        return x, attention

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

    def _standardise(self, features: Float[Array, "rows features"], dropout: Dropout) -> Array:
        centred = features.astype(jnp.float32) - self.feature_mean[...][None, :]
        standard = centred / self.feature_divisor[...][None, :]
        return dropout.drop(standard, dropout.rates.vector_dropout)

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
            if isinstance(layer, AttendingLayer) and (image := context.regions[depth]) is not None:
                after, x = layer.attend(before, x, image)
            else:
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
    ) -> Float[Array, "rows last"]:
        if (image := context.beside_output) is not None:
            top = top + image if self.config.join == "add" else jnp.hstack([top, image])
        top = dropout.drop(top, dropout.rates.dropout)
        for depth, dense in enumerate(self.output):
            top = dropout.fork(depth).drop(jax.nn.relu(dense(top)), dropout.rates.dropout)
        return top

    def _logits(
        self, last: Float[Array, "rows last"], prior: Float[Array, "rows vocabulary"] | None
    ) -> Float[Array, "rows vocabulary"]:
        if isinstance(self.words, TiedLinear):
            kernel = self.tied_kernel
            logits = self.words(last, transposed(self.embedding[...]) if kernel is None else kernel)
        else:
            logits = self.words(last)
        return logits if prior is None else logits + self._trust(last)[:, None] * prior

    def _shortlisted(
        self,
        last: Float[Array, "tokens last"],
        prior: Float[Array, "images vocabulary"] | None,
        images: Int[Array, " tokens"],
        targets: Int[Array, " tokens"],
        shortlist: Shortlist,
    ) -> Float[Array, "tokens 1+listed"]:
        words, bias = self.words, self.words.bias[...]
        vectors = (
            transposed(words.kernel[...]) if isinstance(words, Linear) else self.embedding[...]
        )
        listed = matmul(last, transposed(vectors[shortlist.words]), self.precision)
        listed += bias[shortlist.words][None, :]
        own = jnp.vecdot(last, vectors[targets]) + bias[targets]
        if prior is not None:
            trust = self._trust(last)
            listed += trust[:, None] * prior[:, shortlist.words][images]
            own += trust * prior[images, targets]
        return shortlist.joined(listed, own, targets)

    def _trust(self, last: Float[Array, "rows last"]) -> Float[Array, " rows"]:
        """The state sets the prior's weight at each word."""
        if self.prior_gate is None:
            return jnp.zeros(len(last))
        return jax.nn.softplus(_GATE_SCALE * (last @ self.prior_gate[:-1]) + self.prior_gate[-1])


def _for_tokens(dropout: Dropout, packing: Packing) -> Dropout:
    return dropout.take(packing.row).fork(packing.step)


def _images_of(rows: Int[Array, " n"], count: int, context: ImageContext) -> Int[Array, " n"]:
    """The image of each of these rows, out of `count`."""
    return rows // (count // next(map(len, jax.tree.leaves(context)), count))
