"""Beam search with fixed shapes, for a batch of images at once.

A caption that has ended keeps its place in the beam for as long as its score earns it. The search
stops when all have ended. On a CPU, images whose captions have all ended leave the batch earlier.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from data_tools.text.vocabulary import END, START
from simnet.config.decoding import BeamConfig
from simnet.decoding.protocol import Context, Decoded, Logits, State, Steps, allowed, reordered

Bonus = Callable[[Context, State, Logits], Logits]
"""Adds to the bonus that each next word would get, given the state after a step."""

_FEWEST_ROWS = 128  # a smaller batch saves less than it takes to compile


class _Beam(NamedTuple):
    position: Int[Array, ""]
    state: State
    last_words: Int[Array, "images beam"]
    words: Int[Array, "images beam max_length+1"]
    earned: Float[Array, "images beam"]
    """The sum of the words' bonuses."""
    log_probability: Float[Array, "images beam"]
    finished: Bool[Array, "images beam"]


def beam_search(
    decoder: Steps,
    context: Context,
    state: State,
    max_length: int,
    config: BeamConfig,
    add_bonus: Bonus | None = None,
) -> Decoded:
    """The beam's captions from the best `ranking_scores` down, finished ones first."""
    images = len(jax.tree.leaves(state)[0])
    column = jnp.zeros((images, 1), jnp.int32)
    words = jnp.full((images, 1, max_length + 1), END)
    beam = _Beam(jnp.int32(0), state, column + START, words, column * 0.0, column * 0.0, column > 0)
    extend = partial(_extend, decoder, max_length, config, add_bonus)
    beam = extend(context, beam)  # the first step has one row for each image
    decoded = _finish(extend, context, beam, max_length)
    score = ranking_scores(decoded, config)
    order = jnp.lexsort((-score, ~decoded.finished, score == -jnp.inf))
    return jax.tree.map(lambda part: part[jnp.arange(images)[:, None], order], decoded)


def ranking_scores(decoded: Decoded, config: BeamConfig) -> Float[Array, "images captions"]:
    """(log probability + n * word_bonus) / (n + 1) ** length_penalty, for n words."""
    lengths = (decoded.words != END).sum(axis=2)
    score = decoded.log_probability + config.word_bonus * lengths
    return score / (lengths + 1.0) ** config.length_penalty


def _finish(
    extend: Callable[..., _Beam], context: Context, beam: _Beam, max_length: int
) -> Decoded:
    """Extend until half of the images are done, and then go on with the other half alone."""
    images, rows = beam.finished.shape
    is_worth_halving = jax.default_backend() == "cpu" and images // 2 * rows >= _FEWEST_ROWS
    fewer = images // 2 if is_worth_halving else 0

    def running(beam: _Beam) -> Bool[Array, " images"]:
        alive = ~beam.finished & (beam.log_probability > -jnp.inf)
        return (beam.position <= max_length) & alive.any(axis=1)

    beam = lax.while_loop(lambda beam: running(beam).sum() > fewer, partial(extend, context), beam)
    decoded = Decoded(beam.words[:, :, :-1], beam.log_probability, beam.finished)
    if not fewer:
        return decoded
    kept = jnp.argsort(~running(beam))[:fewer]
    kept_rows = (kept[:, None] * rows + jnp.arange(rows)[None, :]).reshape(-1)
    state = jax.tree.map(lambda part: part[kept_rows], beam.state)
    half = _Beam(beam.position, state, *(part[kept] for part in beam[2:]))
    rest = _finish(extend, jax.tree.map(lambda part: part[kept], context), half, max_length)
    return jax.tree.map(lambda whole, part: whole.at[kept].set(part), decoded, rest)


def _extend(
    decoder: Steps,
    max_length: int,
    config: BeamConfig,
    add_bonus: Bonus | None,
    context: Context,
    beam: _Beam,
) -> _Beam:
    images, rows = beam.finished.shape
    state, logits = decoder.step(context, beam.state, beam.last_words.reshape(-1))
    normaliser = jax.nn.logsumexp(logits, axis=1, keepdims=True)
    logits = allowed(logits, beam.position)

    # No row can place more than `beam_size` words, so the others are never normalised or merged.
    bonus = jnp.where(jnp.arange(logits.shape[1]) == END, 0.0, config.word_bonus)[None, :]
    bonus = jnp.broadcast_to(bonus, logits.shape)
    bonus = add_bonus(context, state, bonus) if add_bonus else bonus
    is_last = beam.position == max_length
    _, words = lax.top_k(logits + bonus * ~is_last, min(config.beam_size, logits.shape[1]))
    gains = jnp.take_along_axis(logits, words, axis=1) - normaliser
    bonuses = jnp.take_along_axis(bonus, words, axis=1)
    words, gains, bonuses = (each.reshape(images, rows, -1) for each in (words, gains, bonuses))

    # An ended caption has one continuation: itself. So has one at the length limit, which counts
    # as finished if END is its likeliest next word.
    ended = beam.finished[:, :, None]
    finished = ended | (words == END)
    is_stuck = ended | is_last
    gains = jnp.where(ended | (is_last & ~finished), 0.0, gains)
    gains = jnp.where(is_stuck & (jnp.arange(words.shape[2]) > 0)[None, None, :], -jnp.inf, gains)
    words = jnp.where(is_stuck, END, words)
    earned = beam.earned[:, :, None] + jnp.where(is_stuck, 0.0, bonuses)
    log_probability = beam.log_probability[:, :, None] + gains

    scores = (log_probability + earned).reshape(images, -1)
    shortfall = max(0, config.beam_size - scores.shape[1])  # of a vocabulary under the beam's size
    scores = jnp.pad(scores, ((0, 0), (0, shortfall)), constant_values=-jnp.inf)
    if add_bonus:  # bonuses favour long captions, which could crowd out all that have ended
        ends = jnp.pad(finished.reshape(images, -1), ((0, 0), (0, shortfall))) & (scores > -jnp.inf)
        best_end = jnp.where(ends, scores, -jnp.inf).max(axis=1, keepdims=True)
        scores = jnp.where(ends & (scores == best_end), jnp.inf, scores)
    best, places = lax.top_k(scores, config.beam_size)
    image = jnp.arange(images)[:, None]
    parents = jnp.minimum(places // words.shape[2], rows - 1)
    chosen = (image, parents, places % words.shape[2])
    return _Beam(
        beam.position + 1,
        reordered(state, (image * rows + parents).reshape(-1)),
        words[chosen],
        beam.words[image, parents].at[:, :, beam.position].set(words[chosen]),
        earned[chosen],
        jnp.where(best > -jnp.inf, log_probability[chosen], -jnp.inf),
        finished[chosen],
    )
