"""Beam search with fixed shapes, for a batch of images at once.

A caption that has ended keeps its place in the beam for as long as its score earns it. The search
stops when all have ended. On a CPU, images whose captions have all ended leave the batch earlier.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from simnet.config.decoding import BeamConfig
from simnet.decoding.protocol import Context, Decoded, State, Steps, next_choices, reordered
from simnet.models.tokenizers import SpecialIds
from simnet.parts.roles import GuideRule

_FEWEST_ROWS = 128  # a smaller batch saves less than it takes to compile


class _Beam(NamedTuple):
    position: Int[Array, ""]
    state: State
    """The decoder's, and a list of the guides'."""
    last_words: Int[Array, "images beam"]
    words: Int[Array, "images beam max_length+1"]
    earned: Float[Array, "images beam"]
    """The sum of the words' bonuses."""
    log_probability: Float[Array, "images beam"]
    finished: Bool[Array, "images beam"]


@dataclass(frozen=True)
class BeamSearch:
    special: SpecialIds
    max_length: int
    config: BeamConfig
    guides: tuple[GuideRule, ...] = ()

    def __call__(
        self,
        decoder: Steps,
        context: Context,
        state: State,
        by_image: Sequence[Any] = (),
        shared: Sequence[Any] = (),
    ) -> Decoded:
        """The beam's captions, the best first. `by_image` and `shared` have each guide's arrays."""
        images, special = len(jax.tree.leaves(state)[0]), self.special
        states = state, [guide.start(own) for guide, own in zip(self.guides, by_image, strict=True)]
        beam = _Beam(
            position=jnp.int32(0),
            state=states,
            last_words=jnp.full((images, 1), special.start, jnp.int32),
            words=jnp.full((images, 1, self.max_length + 1), special.end),
            earned=jnp.zeros((images, 1)),
            log_probability=jnp.zeros((images, 1)),
            finished=jnp.zeros((images, 1), bool),
        )
        extend, contexts = partial(_extend, self, decoder, shared), (context, by_image)
        beam = extend(contexts, beam)  # the first step has one row for each image
        decoded = _finish(extend, contexts, beam, self.max_length)
        return best_first(decoded, ranking_scores(decoded, special.end, self.config))


def ranking_scores(
    decoded: Decoded, end: int, config: BeamConfig
) -> Float[Array, "images captions"]:
    """(log probability + n * word_bonus) / (n + 1) ** length_penalty, for n words."""
    lengths = (decoded.ids != end).sum(axis=2)
    score = decoded.log_probability + config.word_bonus * lengths
    return score / (lengths + 1.0) ** config.length_penalty


def ranking(decoded: Decoded, scores: Any) -> Int[Any, "images captions"]:
    """Finished captions come before unfinished ones, and empty places last."""
    lexsort = np.lexsort if isinstance(scores, np.ndarray) else jnp.lexsort
    return lexsort((-scores, ~decoded.finished, scores == -np.inf))


def best_first(decoded: Decoded, scores: Any) -> Decoded:
    order = ranking(decoded, scores)
    return jax.tree.map(lambda part: part[np.arange(len(order))[:, None], order], decoded)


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
    search: BeamSearch, decoder: Steps, shared: Sequence[Any], contexts: Context, beam: _Beam
) -> _Beam:
    (images, rows), last_words = beam.finished.shape, beam.last_words.reshape(-1)
    config, special, end = search.config, search.special, search.special.end
    state, logits = decoder.step(contexts[0], beam.state[0], last_words)
    normaliser = jax.nn.logsumexp(logits, axis=1, keepdims=True)
    logits = next_choices(logits, last_words, beam.position == search.max_length - 1, special)

    bonus = jnp.where(jnp.arange(logits.shape[1]) == end, 0.0, config.word_bonus)[None, :]
    bonus, guide_states = jnp.broadcast_to(bonus, logits.shape), []
    for n, guide in enumerate(search.guides):
        guide_state, bonus = guide.step(
            contexts[1][n], shared[n], beam.state[1][n], last_words, bonus
        )
        guide_states.append(guide_state)

    # No row can place more than `beam_size` words, so the others are never normalised or merged.
    is_last = beam.position == search.max_length
    _, words = lax.top_k(logits + bonus * ~is_last, min(config.beam_size, logits.shape[1]))
    gains = jnp.take_along_axis(logits, words, axis=1) - normaliser
    bonuses = jnp.take_along_axis(bonus, words, axis=1)
    words, gains, bonuses = (each.reshape(images, rows, -1) for each in (words, gains, bonuses))

    # An ended caption has one continuation: itself. So has one at the length limit, which counts
    # as finished if the end is its likeliest next word.
    ended = beam.finished[:, :, None]
    finished = ended | (words == end)
    is_stuck = ended | is_last
    gains = jnp.where(ended | (is_last & ~finished), 0.0, gains)
    gains = jnp.where(is_stuck & (jnp.arange(words.shape[2]) > 0)[None, None, :], -jnp.inf, gains)
    words = jnp.where(is_stuck, end, words)
    earned = beam.earned[:, :, None] + jnp.where(is_stuck, 0.0, bonuses)
    log_probability = beam.log_probability[:, :, None] + gains

    scores = (log_probability + earned).reshape(images, -1)
    shortfall = max(0, config.beam_size - scores.shape[1])  # of a vocabulary under the beam's size
    scores = jnp.pad(scores, ((0, 0), (0, shortfall)), constant_values=-jnp.inf)
    if search.guides:  # bonuses favour long captions, which could crowd out all that have ended
        ends = jnp.pad(finished.reshape(images, -1), ((0, 0), (0, shortfall))) & (scores > -jnp.inf)
        best_end = jnp.where(ends, scores, -jnp.inf).max(axis=1, keepdims=True)
        scores = jnp.where(ends & (scores == best_end), jnp.inf, scores)
    best, places = lax.top_k(scores, config.beam_size)
    image = jnp.arange(images)[:, None]
    parents = jnp.minimum(places // words.shape[2], rows - 1)
    chosen = (image, parents, places % words.shape[2])
    return _Beam(
        beam.position + 1,
        reordered((state, guide_states), (image * rows + parents).reshape(-1)),
        words[chosen],
        beam.words[image, parents].at[:, :, beam.position].set(words[chosen]),
        earned[chosen],
        jnp.where(best > -jnp.inf, log_probability[chosen], -jnp.inf),
        finished[chosen],
    )
