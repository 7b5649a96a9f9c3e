"""What searches ask of a model, and what they give back."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from simnet.models.tokenizers import SpecialIds

Context = Any
"""Arrays with a row for each image. They stay the same while its captions are written."""
State = Any
"""Arrays with a row for each caption. Every image has equally many, in consecutive rows."""
TokenIds = Int[Array, " rows"]
Logits = Float[Array, "rows vocabulary"]


class Steps(Protocol):
    def step(self, context: Context, state: State, ids: TokenIds, /) -> tuple[State, Logits]:
        """Read each caption's latest word, and predict its next."""


class Searchable(Steps, Protocol):
    def start(self, image: Any, /, *, steps: int) -> tuple[Context, State]:
        """Read a batch of images. The state has a row for each, with room for that many steps."""


class Attending(Searchable, Protocol):
    def attention(
        self, context: Context, state: State, words: Int[Array, "rows steps"], /
    ) -> Float[Array, "rows steps regions"]:
        """Where a decoder that was given regions looks as it predicts each of these words."""


class Ensemble(NamedTuple):
    """The mean of several decoders' probabilities. Its images, context and state are lists."""

    members: Sequence[Searchable]

    def start(self, images: Sequence[Any], *, steps: int) -> tuple[Context, State]:
        started = [
            each.start(image, steps=steps) for each, image in zip(self.members, images, strict=True)
        ]
        return [context for context, _ in started], [state for _, state in started]

    def step(self, contexts: Context, states: State, ids: TokenIds) -> tuple[State, Logits]:
        inputs = zip(self.members, contexts, states, strict=True)
        outcomes = [each.step(context, state, ids) for each, context, state in inputs]
        states, logits = map(list, zip(*outcomes, strict=True))
        if len(logits) == 1:
            return states, logits[0]
        return states, jax.nn.logsumexp(jax.nn.log_softmax(jnp.stack(logits)), axis=0)


class Prefixed(NamedTuple):
    """A decoder that is certain of a caption's first words."""

    inner: Searchable
    words: Int[Any, " prefix"]

    def start(self, images: Any, *, steps: int) -> tuple[Context, State]:
        context, state = self.inner.start(images, steps=steps)
        return context, (state, jnp.zeros(len(jax.tree.leaves(images)[0]), jnp.int32))

    def step(self, context: Context, state: State, ids: TokenIds) -> tuple[State, Logits]:
        (inner, logits), position = self.inner.step(context, state[0], ids), state[1]
        is_due = jnp.arange(logits.shape[1])[None, :] == self.words[position][:, None]
        is_free = (position >= len(self.words))[:, None]
        return (inner, position + 1), jnp.where(is_free | is_due, logits, -jnp.inf)


class Decoded(NamedTuple):
    ids: Int[Array, "images captions max_length"]
    """The end token fills each caption up."""
    log_probability: Float[Array, "images captions"]
    """The model's own, of the tokens and of the end if that came. -inf marks an empty place."""
    finished: Bool[Array, "images captions"]
    """False where a caption met the length limit before its end."""


def reordered(state: State, parents: Int[Array, " rows"]) -> State:
    """Each row goes on from its parent, which is a row of the same image.

    A part of the state that can do so without a copy has a method `reorder(parents)`.
    """

    def knows_how(part: State) -> bool:
        return hasattr(part, "reorder") and len(jax.tree.leaves(part)[0]) == len(parents)

    def follow(part: State) -> State:
        return part.reorder(parents) if knows_how(part) else part[parents]

    return jax.tree.map(follow, state, is_leaf=knows_how)


def next_choices(
    logits: Logits, last_ids: TokenIds, is_last_place: Bool[Array, ""], special: SpecialIds
) -> Logits:
    """The logits of what any search may write next, and -inf for the rest."""
    logits = allowed(logits, _may_end(last_ids, special), special)
    if not special.never_last:
        return logits
    # A caption that the length limit cuts must not stop on a dangling token either.
    is_dangling = np.isin(np.arange(logits.shape[1]), special.never_last)[None, :]
    return jnp.where(is_last_place & is_dangling, -jnp.inf, logits)


def _may_end(last_ids: TokenIds, special: SpecialIds) -> Bool[Array, " rows"]:
    """Not before the first token, and not after one such as "a" or "with"."""
    never_last = np.zeros(max(special.start, *special.never_last, 0) + 2, bool)
    never_last[[special.start, *special.never_last]] = True
    return ~jnp.take(never_last, last_ids, mode="clip")  # higher ids get the last entry


def allowed(logits: Logits, can_end: Bool[Array, " rows"], special: SpecialIds) -> Logits:
    token = np.arange(logits.shape[1])[None, :]
    banned = np.isin(token, special.never_written) | ((token == special.end) & ~can_end[:, None])
    return jnp.where(banned, -jnp.inf, logits)
