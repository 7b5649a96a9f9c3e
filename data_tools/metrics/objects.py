"""CHAIR (Rohrbach et al., 2018): how often captions name one of COCO's objects that isn't there.

An object is there if a reference names it or, where there are labels, if it is labelled.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from data_tools.metrics.inputs import Submission, Tokens
from data_tools.metrics.metric import Metric
from data_tools.metrics.object_words import NO_OBJECTS, OTHER_NAMES, QUALIFIERS
from data_tools.metrics.significance import Statistics

Phrase = tuple[str, ...]

_LONGEST_NAME = 3
# "orange" is a colour, except in such places as "an orange on a plate".
_BEFORE_THE_FRUIT = frozenset({"an", "one", "sliced", "peeled", "cut", "half", "single"})
_AFTER_THE_FRUIT = frozenset({"on", "in", "is", "sits", "sitting", "next", "with", "that", "near"})


def named_objects(tokens: Tokens) -> list[str]:
    """The object of each mention in a caption, by COCO's name for it. The longest name wins."""
    objects, beginnings = _objects_by_name(), _beginnings()
    found, free_from = [], 0
    for start in [place for place, word in enumerate(tokens) if word in beginnings]:
        if start < free_from:
            continue
        for length in range(_LONGEST_NAME, 0, -1):
            if (phrase := tuple(tokens[start : start + length])) in objects:
                free_from = start + len(phrase)
                if (name := objects[phrase]) and not _is_colour(phrase, tokens, start):
                    found.append(name)
                break
    return found


def invented_objects(submission: Submission) -> list[set[str]]:
    """For each image, the objects that its caption names and that are not there."""
    return [set(mentions) - present for mentions, present in _mentioned_and_present(submission)]


def _is_colour(phrase: Phrase, tokens: Tokens, place: int) -> bool:
    if phrase != ("orange",):
        return False
    follows_article = place > 0 and tokens[place - 1] in _BEFORE_THE_FRUIT
    following = tokens[place + 1 : place + 3]
    ends_its_phrase = not following or following[0] in _AFTER_THE_FRUIT or following == ["and", "a"]
    return not (follows_article and ends_its_phrase)


@cache
def _objects_by_name() -> dict[Phrase, str | None]:
    objects: dict[Phrase, str | None] = {}
    for name, others in OTHER_NAMES.items():
        objects |= dict.fromkeys(_spellings(f"{name}, {others}"), name)
    for phrase, named in list(objects.items()):
        if len(phrase) < _LONGEST_NAME:
            objects |= {(word, *phrase): named for word in QUALIFIERS.split(", ")}
    return objects | dict.fromkeys(_spellings(NO_OBJECTS))


@cache
def _beginnings() -> frozenset[str]:
    return frozenset(phrase[0] for phrase in _objects_by_name())


def _spellings(names: str) -> Iterator[Phrase]:
    """Each name of a list in the singular and the plural, with spaces and with hyphens."""
    for name in filter(str.strip, names.split(",")):
        *before, last = name.split()
        for words in ((*before, last), (*before, _plural(last))):
            yield words
            yield ("-".join(words),)


def _plural(noun: str) -> str:
    if noun.endswith(("s", "x", "ch", "sh")):
        return f"{noun}es"
    if noun.endswith("y") and noun[-2] not in "aeou":
        return f"{noun[:-1]}ies"
    return f"{noun}s"


def _statistics(submission: Submission) -> Statistics:
    rows = []
    for mentions, present in _mentioned_and_present(submission):
        invented = sum(name not in present for name in mentions)
        recalled = len(present.intersection(mentions))
        rows.append([invented > 0, 1, invented, len(mentions), recalled, len(present)])
    return np.array(rows, np.float64)


def _mentioned_and_present(submission: Submission) -> Iterator[tuple[list[str], set[str]]]:
    truth = submission.truth
    for image, caption, references in zip(
        truth.images, submission.tokens, truth.reference_tokens, strict=True
    ):
        present = {name for reference in references for name in named_objects(reference)}
        present |= OTHER_NAMES.keys() & truth.objects.get(image, ())
        yield named_objects(caption), present


CHAIR = Metric(
    ("chair_s", "chair_i", "object_recall"),
    _statistics,
    lower_is_better=("chair_s", "chair_i"),
    needs_english=True,
    reads_objects=True,
)
