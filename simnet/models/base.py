"""What every decoder has, whether it is built in or a plug-in's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from data_tools.errors import InputError
from data_tools.features.regions import ImageFeatures
from data_tools.io.tensor_files import Tensors
from data_tools.text.batching import Capacity
from data_tools.text.vocabulary import NO_WORD
from simnet.config.model import ModelConfig
from simnet.models.dropout import NO_DROPOUT, Dropout
from simnet.models.kernels.shortlist import Shortlist
from simnet.models.tokenizers import Tokenizer, TokenizerKind
from simnet.runtime import Precision


@dataclass(frozen=True)
class DecoderSpec:
    """What a decoder is built from."""

    tokenizer: Tokenizer
    """Its own. `tokenizer.size` is the number of logits."""
    feature_width: int
    """The width of each image's vector."""
    config: ModelConfig
    """The flags of the decoder's shape, such as `hidden_size`."""
    precision: Precision = "float32"
    prior_width: int = 0  # this many of the vector's last columns are a prior over words
    region_width: int = 0


class Forcing(NamedTuple):
    """Captions to read, several of which may belong to one image, in consecutive rows."""

    targets: Int[Array, "captions steps"]
    start: int
    capacity: Capacity
    dropout: Dropout = NO_DROPOUT
    """With a seed for each image."""
    caption_dropout: Dropout = NO_DROPOUT
    """With a seed for each caption."""
    shortlist: Shortlist | None = None
    """A decoder may then give only those logits, with the targets' places among them."""


class Reading(NamedTuple):
    """A teacher-forced pass, as one flat row of tokens, some of which are padding."""

    logits: Float[Array, "tokens vocabulary"]
    targets: Int[Array, " tokens"]
    hidden: Float[Array, "tokens width"]
    position: Int[Array, " tokens"]
    caption: Int[Array, " tokens"]
    is_real: Bool[Array, " tokens"]

    def mean(self, values: Float[Array, "tokens n"], captions: int) -> Float[Array, "captions n"]:
        """Each caption's mean over its tokens."""
        row = jnp.where(self.is_real, self.caption, captions)  # rows past the end are dropped
        lengths = jax.ops.segment_sum(jnp.ones(len(row)), row, captions)
        return jax.ops.segment_sum(values, row, captions) / jnp.maximum(lengths, 1)[:, None]


class Decoder(nnx.Module):
    """A language model of captions. Define `__init__(self, spec, rngs)`, `start` and `step`."""

    def start(self, features: Float[Array, "images width"], *, steps: int) -> tuple[Any, Any]:
        """Read the images, and return a context and a state, each with a row for each image.

        The context never changes, and may be None. `step` will be called at most `steps` times.
        """
        raise NotImplementedError

    def step(
        self, context: Any, state: Any, ids: Int[Array, " rows"]
    ) -> tuple[Any, Float[Array, "rows vocabulary"]]:
        """Read each caption's latest token, and return the new state and the next token's logits.

        The state has a row for each caption. An image's captions are in consecutive rows.
        """
        raise NotImplementedError

    def start_in_training(self, images: Any, dropout: Dropout, steps: int) -> tuple[Any, Any]:
        vectors = ImageFeatures.of(images).vectors
        return self.start(dropout.drop(vectors, dropout.rates.vector_dropout), steps=steps)

    def read(self, images: Any, forcing: Forcing) -> Reading:
        """`step` over whole captions. The state's numbers serve as the hidden layer."""
        rows, steps = forcing.targets.shape
        context, state = self.start_in_training(images, forcing.dropout, steps)
        state = jax.tree.map(lambda part: part.repeat(rows // len(part), axis=0), state)
        targets = jnp.maximum(forcing.targets, 0).T
        inputs = jnp.vstack([jnp.full((1, rows), forcing.start), targets[:-1]])

        def advance(state: Any, ids: Array) -> tuple[Any, tuple[Array, Array]]:
            state, logits = self.step(context, state, ids)
            hidden = jnp.hstack([part.reshape(rows, -1) for part in jax.tree.leaves(state)])
            return state, (logits, hidden)

        by_step = jax.lax.scan(advance, state, inputs)[1]
        logits, hidden = (each.reshape(steps * rows, -1) for each in by_step)
        position, caption = jnp.indices((steps, rows)).reshape(2, -1)
        is_real = (forcing.targets != NO_WORD).T.ravel()
        return Reading(logits, targets.ravel(), hidden, position, caption, is_real)

    def mean_word(self, shares: Float[Array, "rows vocabulary"]) -> Float[Array, "rows width"]:
        """The mean of the words' vectors, with these weights."""
        raise InputError("--tower-output words needs the built-in decoder. Leave the flag out.")

    def with_prompt(self, prompt: str) -> Self:
        """A decoder that is asked this about each image."""
        raise InputError("--prompt needs a vision-language model, such as SmolVLM. Leave it out.")

    def for_search(self) -> Self:
        """A decoder that gives the same logits, and may have prepared for many steps."""
        return self


class DecoderKind(NamedTuple):
    """An entry of the registry."""

    build: Callable[[DecoderSpec, nnx.Rngs], Decoder]
    tokenizer: TokenizerKind
    first_weights: Callable[..., Tensors] = lambda images, table, size: {}
    """Those that are not random, from the training images, their captions and the tokens' count."""
    helped_beam_size: int = 20
    """How many captions it can afford to write, for guides and rerankers to choose from."""
