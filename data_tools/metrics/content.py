"""Invented and missed content, found from the references alone and in any language."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from data_tools.metrics.inputs import Submission, Tokens
from data_tools.metrics.lexicon import Lexicon
from data_tools.metrics.metric import Metric
from data_tools.metrics.significance import Statistics


@dataclass(frozen=True)
class ContentCheck:
    """One caption's content words against those of its references."""

    written: dict[str, float]
    """The caption's content words, each with its weight."""
    unsupported: list[str]
    """Those for which no reference has the word, or one that means the same."""
    expected: list[str]
    """The content words that at least half of the references use, and two if there are two."""
    missed: list[str]
    """Those for which the caption has nothing alike."""


def check_content(submission: Submission) -> list[ContentCheck]:
    lexicon = submission.truth.lexicon
    pairs = zip(submission.tokens, submission.truth.reference_tokens, strict=True)
    return [_check(caption, references, lexicon) for caption, references in pairs]


def _check(caption: Tokens, references: Sequence[Tokens], lexicon: Lexicon) -> ContentCheck:
    uses, spellings = Counter[str](), dict[str, str]()
    for reference in references:
        content = lexicon.content(reference)
        uses.update(content.keys())
        spellings |= content
    own = lexicon.content(caption)
    enough = max(len(references) / 2, min(len(references), 2))
    expected = [term for term, count in uses.items() if count >= enough]
    said = [lexicon.alike(word) for word in own.values()]
    return ContentCheck(
        written={word: lexicon.weight(term) for term, word in own.items()},
        unsupported=[word for word in own.values() if lexicon.alike(word).isdisjoint(uses)],
        expected=[spellings[term] for term in expected],
        missed=[spellings[term] for term in expected if not any(term in each for each in said)],
    )


def _statistics(submission: Submission) -> Statistics:
    """Unsupported words count by weight, since references often leave out "large" or "sitting"."""
    rows = [
        (
            sum(check.written[word] for word in check.unsupported),
            sum(check.written.values()),
            len(check.missed),
            len(check.expected),
        )
        for check in check_content(submission)
    ]
    return np.array(rows, np.float64)


_NAMES = ("unsupported_share", "missed_share")
CONTENT = Metric(_NAMES, _statistics, lower_is_better=_NAMES)
