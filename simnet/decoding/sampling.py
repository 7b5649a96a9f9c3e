"""Drawing captions from a model's distribution, and the probability of given ones."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, Key

from data_tools.text.vocabulary import NO_WORD
from simnet.config.decoding import Decoding
from simnet.decoding.protocol import Context, Decoded, Logits, State, Steps, next_choices
from simnet.models.tokenizers import SpecialIds


@dataclass(frozen=True)
class Sampling:
    """`sample`, as work for `run_in_batches`."""

    special: SpecialIds
    max_length: int
    config: Decoding

    def __call__(
        self, decoder: Steps, context: Context, state: State, seeds: Int[Array, "images 2"], _: None
    ) -> Decoded:
        keys = jax.random.wrap_key_data(seeds, impl="threefry2x32")
        return sample(decoder, context, state, keys, self.special, self.max_length, self.config)


@dataclass(frozen=True)
class Likelihood:
    """`log_likelihood`, as work for `run_in_batches`."""

    start: int

    def __call__(
        self, decoder: Steps, context: Context, state: State, ids: Array, _: None
    ) -> Array:
        """`ids` has several captions for each image."""
        state = jax.tree.map(lambda part: part.repeat(ids.shape[1], axis=0), state)
        targets = ids.reshape(-1, ids.shape[2])
        return log_likelihood(decoder, context, state, targets, self.start).reshape(ids.shape[:2])


def sample(
    decoder: Steps,
    context: Context,
    state: State,
    keys: Key[Array, " images"],
    special: SpecialIds,
    max_length: int,
    config: Decoding,
) -> Decoded:
    """`config.n_best` independent captions for each image, which depend on its own key alone."""
    images, count = len(keys), config.n_best
    keys = jax.vmap(lambda key: jax.random.split(key, count))(keys).reshape(-1)
    state = jax.tree.map(lambda part: jnp.repeat(part, count, axis=0), state)

    def extend(carry: Any) -> Any:
        position, state, last_words, words, total, finished = carry
        state, logits = decoder.step(context, state, last_words)
        now = jax.vmap(jax.random.fold_in, (0, None))(keys, position)
        choices = next_choices(logits, last_words, position == max_length - 1, special)
        drawn = _draw(now, narrowed(choices, config))
        drawn = jnp.where(finished, special.end, drawn)
        counts = ~finished & ((position < max_length) | (drawn == special.end))
        total += jnp.where(counts, _log_probability(logits, drawn), 0)
        words = words.at[:, position].set(drawn)
        return position + 1, state, drawn, words, total, finished | (drawn == special.end)

    rows = images * count
    words = jnp.full((rows, max_length + 1), special.end)
    first = (0, state, jnp.full(rows, special.start), words, jnp.zeros(rows), jnp.zeros(rows, bool))
    *_, words, total, finished = lax.while_loop(
        lambda carry: (carry[0] <= max_length) & ~carry[-1].all(), extend, first
    )
    parts = (words[:, :-1], total, finished)
    return Decoded(*(part.reshape(images, count, *part.shape[1:]) for part in parts))


def narrowed(logits: Logits, config: Decoding) -> Logits:
    """Apply the temperature, then top-k (Fan et al., 2018), then top-p (Holtzman et al., 2020)."""
    logits /= config.temperature
    if config.top_k is not None and config.top_k < logits.shape[1]:
        logits = jnp.where(logits < lax.top_k(logits, config.top_k)[0][:, -1:], -jnp.inf, logits)
    if config.top_p < 1:
        ranked = jnp.sort(logits, axis=1, descending=True)
        too_little = jnp.cumsum(jax.nn.softmax(ranked), axis=1)[:, :-1] < config.top_p
        least = jnp.take_along_axis(ranked, too_little.sum(axis=1, keepdims=True), axis=1)
        logits = jnp.where(logits < least, -jnp.inf, logits)
    return logits


def log_likelihood(
    decoder: Steps, context: Context, state: State, targets: Int[Array, "rows steps"], start: int
) -> Float[Array, " rows"]:
    """The log probability of the rows of a `CaptionTable`."""

    def advance(position: Array, carry: Any) -> Any:
        state, last_words, total = carry
        state, logits = decoder.step(context, state, last_words)
        words = jnp.maximum(targets[:, position], 0)
        counts = targets[:, position] != NO_WORD
        return state, words, total + jnp.where(counts, _log_probability(logits, words), 0)

    first = (state, jnp.full(len(targets), start), jnp.zeros(len(targets)))
    return lax.fori_loop(0, (targets != NO_WORD).sum(axis=1).max(), advance, first)[-1]


def _draw(keys: Key[Array, " rows"], logits: Logits) -> Int[Array, " rows"]:
    """A block of words, and then a word in it: 2√n random numbers a row in place of n."""
    side = math.isqrt(logits.shape[1] - 1) + 1
    padded = jnp.pad(logits, ((0, 0), (0, side**2 - logits.shape[1])), constant_values=-jnp.inf)
    blocks = padded.reshape(-1, side, side)
    noise = jax.vmap(lambda key: jax.random.gumbel(key, (2, side)))(keys)
    block = jnp.argmax(jax.nn.logsumexp(blocks, axis=2) + noise[:, 0], axis=1)
    return block * side + jnp.argmax(blocks[jnp.arange(len(blocks)), block] + noise[:, 1], axis=1)


def _log_probability(logits: Logits, words: Int[Array, " rows"]) -> Float[Array, " rows"]:
    chosen = jnp.take_along_axis(logits, words[:, None], axis=1)[:, 0]
    return chosen - jax.nn.logsumexp(logits, axis=1)
