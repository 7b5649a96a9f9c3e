"""What a report says of one system's captions, and which images it shows."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from data_tools.metrics.content import check_content
from data_tools.metrics.inputs import Submission, scored_tokens
from data_tools.metrics.lexicon import Lexicon
from data_tools.metrics.objects import invented_objects
from data_tools.metrics.registry import default_metrics
from data_tools.metrics.scores import score_submission
from data_tools.metrics.wording import commonest_captions

_LISTED_WORDS = 12
_BETWEEN_WORDS = re.compile(r"(\s+|[.,;:!?]+(?=\s|$))")


@dataclass(frozen=True)
class ListedWord:
    word: str
    """The commonest spelling of its term, or COCO's name for an object."""
    images: list[Any]


class Analysis:
    """One system's scores, and its invented and missed words."""

    def __init__(self, submission: Submission) -> None:
        self._submission, truth = submission, submission.truth
        self.scores = score_submission(submission, default_metrics(truth))
        self.intervals, self.per_image = self.scores.intervals(), self.scores.per_image()
        self.commonest = commonest_captions(submission)
        self.checks = dict(zip(truth.images, check_content(submission), strict=True))
        unsupported = {image: check.unsupported for image, check in self.checks.items()}
        missed = {image: check.missed for image, check in self.checks.items()}
        self.most_invented = _most_frequent(unsupported, truth.lexicon, by_weight=True)
        self.most_missed = _most_frequent(missed, truth.lexicon, by_weight=False)
        self.invented_objects = _invented_objects(submission) if truth.has_english_words else []

    def marked_caption(self, image: Any) -> list[tuple[str, bool]]:
        """The caption as it was written, in pieces, each with whether it is unsupported."""
        truth, text = self._submission.truth, self._submission.captions[image]
        unsupported = truth.lexicon.content(self.checks[image].unsupported).keys()
        pieces = list(text) if truth.unit == "character" else _BETWEEN_WORDS.split(text)
        marked = []
        for piece in filter(None, pieces):
            terms = truth.lexicon.content(scored_tokens(piece, truth.unit))
            marked.append((piece, not unsupported.isdisjoint(terms)))
        return marked

    def cider(self, image: Any) -> float:
        """0 where it is undefined, so that images can be sorted by it."""
        return float(np.nan_to_num(self.per_image[image]["CIDEr"]))


def choose_gallery(images: Sequence[Any], analyses: Sequence[Analysis], most: int) -> list[Any]:
    """At most so many of the images, in their order.

    Each ranking that the page sorts by, and the listed words, take turns in adding their next
    image. So the first image after sorting is the true worst or best of the whole split.
    """
    if len(images) <= most:
        return list(images)
    cider = np.array([[each.cider(image) for each in analyses] for image in images])
    keys = [cider.mean(axis=1), -cider.mean(axis=1)]
    if len(analyses) > 1:
        keys.append(-np.ptp(cider, axis=1))
    rankings = [[images[place] for place in np.argsort(key, kind="stable")] for key in keys]
    lists = ((each.invented_objects, each.most_invented, each.most_missed) for each in analyses)
    rankings.append(_in_turns(word.images for own in lists for word in chain(*own)))
    rankings.append([images[place] for place in np.random.default_rng(0).permutation(len(images))])
    chosen = set(_in_turns(rankings)[:most])
    return [image for image in images if image in chosen]


def _in_turns(lists: Iterable[Sequence[Any]]) -> list[Any]:
    """The first of each list, then the second of each, and so on, without repeats."""
    items = (item for turn in zip_longest(*lists) for item in turn if item is not None)
    return list(dict.fromkeys(items))


def _invented_objects(submission: Submission) -> list[ListedWord]:
    images = defaultdict(list)
    for image, names in zip(submission.truth.images, invented_objects(submission), strict=True):
        for name in sorted(names):
            images[name].append(image)
    names_by_count = sorted(images, key=lambda name: -len(images[name]))
    return [ListedWord(name, images[name]) for name in names_by_count[:_LISTED_WORDS]]


def _most_frequent(
    words: Mapping[Any, Sequence[str]], lexicon: Lexicon, by_weight: bool
) -> list[ListedWord]:
    """`by_weight` ranks terms by their part in the unsupported share, and not by their count."""
    images: defaultdict[str, list[Any]] = defaultdict(list)
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for image, own in words.items():
        for term, word in lexicon.content(own).items():
            images[term].append(image)
            spellings[term][word] += 1
    totals = {t: len(images[t]) * (lexicon.weight(t) if by_weight else 1) for t in images}
    terms = sorted(totals, key=totals.__getitem__, reverse=True)[:_LISTED_WORDS]
    listed = [ListedWord(spellings[term].most_common(1)[0][0], images[term]) for term in terms]
    return sorted(listed, key=lambda each: -len(each.images))
