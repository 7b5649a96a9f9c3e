"""A beam search that uses the captions of similar training images in two ways.

Guidance adds a bonus when a caption writes a phrase that those captions use. Consensus then ranks
the finished beam by its agreement with them (Devlin et al., 2015).
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from data_tools.text.vocabulary import NO_WORD
from simnet.config.decoding import SearchConfig
from simnet.decoding.beam import beam_search, ranking_scores
from simnet.decoding.generator import Search
from simnet.decoding.protocol import Context, Decoded, Decoder, Logits, State, WordIds
from simnet.similarity.index import NeighbourIndex
from simnet.similarity.phrases import Expected, Phrases

_HINTS = 256
_LOOP_PENALTY = 1e4


class Hints(NamedTuple):
    """The phrases with the highest bonus for each image."""

    words: Int[Array, "images hints 4"]
    """A short phrase comes after `NO_WORD`s."""
    bonus: Float[Array, "images hints"]


def guide(
    index: NeighbourIndex,
    features: Float[np.ndarray, "images width"],
    max_length: int,
    config: SearchConfig,
    run: Callable[..., Decoded],
) -> Decoded:
    """With its index given, this is a `Guide`."""
    expected = index.expect(features, config.neighbours)
    if config.guidance:
        hints = _choose_hints(index.phrases, expected, config.guidance)
        rivals = [index.rivals] if config.repetition_penalty else []
        decoded = run(GuidedSearch(max_length, config), hints, *rivals)
    else:
        decoded = run(Search(max_length, config), None)
    agreement = index.phrases.agreement(np.asarray(decoded.words), expected)
    scores = np.asarray(ranking_scores(decoded, config)) + config.consensus * agreement
    order = np.lexsort((-scores, ~decoded.finished, scores == -np.inf))
    return jax.tree.map(lambda part: part[np.arange(len(order))[:, None], order], decoded)


class GuidedSearch(Search):
    """A phrase gets its bonus once, when its last word is written. No three words may repeat.

    With `rivals`, a word is penalised if the caption already has a rival of it.
    """

    def __call__(
        self,
        decoder: Decoder,
        context: Context,
        state: State,
        hints: Hints,
        rivals: Int[Array, "vocabulary rivals"] | None = None,
    ) -> Decoded:
        nothing = jnp.full((len(hints.bonus), max(self.max_length, hints.words.shape[2])), NO_WORD)
        started = (context, hints.words), _GuidedState(state, nothing, hints.bonus)
        bonus = partial(_add_bonus, rivals, self.config.repetition_penalty)
        return beam_search(_Guided(decoder), *started, self.max_length, self.config, bonus)


class _GuidedState(NamedTuple):
    inner: State
    written: Int[Array, "rows length"]
    """The caption so far, after `NO_WORD`s."""
    unused_bonus: Float[Array, "rows hints"]


class _Guided(NamedTuple):
    """A decoder that also keeps track of the phrases that each caption has written."""

    inner: Decoder

    def step(self, context: Context, state: _GuidedState, words: WordIds) -> tuple[State, Logits]:
        inner, logits = self.inner.step(context[0], state.inner, words)
        written = jnp.hstack([state.written[:, 1:], words[:, None]])
        unused = jnp.where(_ends_in(written, context[1]), 0, state.unused_bonus)
        return _GuidedState(inner, written, unused), logits


def _add_bonus(
    rivals: Array | None, penalty: float, context: Context, state: _GuidedState, bonuses: Logits
) -> Logits:
    phrases, written, rows = context[1], state.written, jnp.arange(len(bonuses))[:, None]
    last_words = phrases[:, :, -1].repeat(len(rows) // len(phrases), axis=0)
    due = jnp.where(_ends_in(written, phrases[:, :, :-1]), state.unused_bonus, 0)
    would_loop = (written[:, :-2] == written[:, -2:-1]) & (written[:, 1:-1] == written[:, -1:])
    bonuses = bonuses.at[rows, last_words].add(due)
    if rivals is not None:
        said = rivals[jnp.maximum(written, 0)].reshape(len(rows), -1)
        bonuses = bonuses.at[rows, said].min(-penalty)
    return bonuses.at[rows, written[:, 2:]].add(-_LOOP_PENALTY * would_loop)


def _choose_hints(phrases: Phrases, expected: Expected, guidance: float) -> Hints:
    words = np.zeros((expected.shape[0], _HINTS, phrases.listed.words.shape[1]), np.int32)
    bonus = np.zeros(words.shape[:2], np.float32)
    every = np.arange(expected.shape[1])
    for image in range(len(words)):
        if isinstance(expected, np.ndarray):
            columns, weights = every, expected[image]
        else:
            own = slice(*expected.indptr[image : image + 2])
            columns, weights = expected.indices[own], expected.data[own]
        worth = guidance * weights * phrases.listed.worth[columns]
        best = (
            np.argpartition(-worth, _HINTS)[:_HINTS] if len(worth) > _HINTS else every[: len(worth)]
        )
        words[image, : len(best)] = phrases.listed.words[columns[best]]
        bonus[image, : len(best)] = worth[best]
    return Hints(words, bonus)  # type: ignore[arg-type]


def _ends_in(
    written: Int[Array, "rows length"], phrases: Int[Array, "images hints words"]
) -> Bool[Array, "rows hints"]:
    ends = written[:, -phrases.shape[2] :].reshape(len(phrases), -1, 1, phrases.shape[2])
    matches = (phrases[:, None] == ends) | (phrases[:, None] == NO_WORD)
    return matches.all(axis=3).reshape(len(written), -1)
