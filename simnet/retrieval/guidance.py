"""The rule by which beam search adds a bonus when a caption writes an expected phrase."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from data_tools.text.vocabulary import NO_WORD

_LOOP_PENALTY = 1e4

Bonuses = Float[Array, "rows vocabulary"]
Hints = tuple[Int[Array, "images hints 4"], Float[Array, "images hints"]]
"""Each image's phrases as the decoder's ids, a short one after `NO_WORD`s, and their bonuses."""


class _Progress(NamedTuple):
    written: Int[Array, "rows length"]
    """The caption so far, after `NO_WORD`s."""
    unused_bonus: Float[Array, "rows hints"]


@dataclass(frozen=True)
class PhraseRule:
    """A phrase gets its bonus once, when its last word is written. No three words may repeat.

    With a table of near-synonyms, a word is penalised if the caption already has one of its own.
    """

    max_length: int
    repetition_penalty: float = 0.0

    def start(self, hints: Hints) -> _Progress:
        phrases, bonus = hints
        nothing = jnp.full((len(bonus), max(self.max_length, phrases.shape[2])), NO_WORD)
        return _Progress(nothing, bonus)

    def step(
        self,
        hints: Hints,
        synonyms: Int[Array, "vocabulary+1 synonyms"] | None,
        state: _Progress,
        ids: Int[Array, " rows"],
        bonuses: Bonuses,
    ) -> tuple[_Progress, Bonuses]:
        """The last row of `synonyms` is that of `NO_WORD`."""
        phrases, rows = hints[0], jnp.arange(len(ids))[:, None]
        written = jnp.hstack([state.written[:, 1:], ids[:, None]])
        unused = jnp.where(_ends_in(written, phrases), 0, state.unused_bonus)

        last_words = phrases[:, :, -1].repeat(len(ids) // len(phrases), axis=0)
        due = jnp.where(_ends_in(written, phrases[:, :, :-1]), unused, 0)
        bonuses = bonuses.at[rows, last_words].add(due)
        if synonyms is not None:
            said = synonyms[written].reshape(len(ids), -1)
            bonuses = bonuses.at[rows, said].min(-self.repetition_penalty)
        would_loop = (written[:, :-2] == written[:, -2:-1]) & (written[:, 1:-1] == written[:, -1:])
        bonuses = bonuses.at[rows, written[:, 2:]].add(-_LOOP_PENALTY * would_loop)
        return _Progress(written, unused), bonuses


def _ends_in(
    written: Int[Array, "rows length"], phrases: Int[Array, "images hints words"]
) -> Bool[Array, "rows hints"]:
    ends = written[:, -phrases.shape[2] :].reshape(len(phrases), -1, 1, phrases.shape[2])
    matches = (phrases[:, None] == ends) | (phrases[:, None] == NO_WORD)
    return matches.all(axis=3).reshape(len(written), -1)
