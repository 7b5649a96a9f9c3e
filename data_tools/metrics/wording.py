"""Faults and habits of wording: wrong genders, fragments, repeated words, length and variety."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from data_tools.metrics.inputs import Submission, Tokens
from data_tools.metrics.metric import Metric
from data_tools.metrics.significance import Statistics
from data_tools.text.endings import count_dangling

_COMMONEST_LISTED = 5
# Pronouns are left out, since "his" and "her" are said of animals too.
_WORDS_BY_GENDER = {
    "female": """woman women girl girls lady ladies mother mothers mom daughter daughters sister
        sisters wife bride grandmother businesswoman policewoman cowgirl female females""",
    "male": """man men boy boys guy guys gentleman gentlemen father fathers dad son sons brother
        brothers husband groom grandfather businessman businessmen policeman policemen cowboy male
        males""",
}
_GENDERS = {word: gender for gender, words in _WORDS_BY_GENDER.items() for word in words.split()}


def commonest_captions(submission: Submission) -> list[tuple[str, int]]:
    """The few captions that most images share, each with their number. Spelling doesn't count."""
    captions = [tuple(tokens) for tokens in submission.tokens]
    texts = (submission.captions[image] for image in submission.truth.images)
    spellings = dict(zip(captions, texts, strict=True))
    counts = Counter(captions).most_common(_COMMONEST_LISTED)
    return [(spellings[caption], count) for caption, count in counts if count > 1]


def _gender_errors(submission: Submission) -> Statistics:
    """Of the images whose references name one gender only, those whose caption names the other."""
    rows = []
    for caption, references in zip(
        submission.tokens, submission.truth.reference_tokens, strict=True
    ):
        named = set().union(*map(_genders, references))
        is_clear = len(named) == 1
        rows.append((is_clear and not _genders(caption) <= named, is_clear))
    return np.array(rows, np.float64)


def _genders(tokens: Tokens) -> set[str]:
    return {_GENDERS[word] for word in tokens if word in _GENDERS}


def _fragments(submission: Submission) -> Statistics:
    """Captions that stop on a word on which the data set's captions hardly ever do."""
    words = submission.truth.dangling_words
    return _mean(count_dangling([caption], words) for caption in submission.tokens)


def _repeats(submission: Submission) -> Statistics:
    """Captions that use a content word twice, as in "a dog and a dog"."""
    lexicon = submission.truth.lexicon
    contents = ([word for word in caption if lexicon.term(word)] for caption in submission.tokens)
    return _mean(len(set(words)) < len(words) for words in contents)


def _lengths(submission: Submission) -> Statistics:
    return _mean(map(len, submission.tokens))


def _words_used(submission: Submission) -> Statistics:
    return _mean(_distinct_count([set(caption) for caption in submission.tokens]))


def _distinct_captions(submission: Submission) -> Statistics:
    statistics = _mean(_distinct_count([{tuple(caption)} for caption in submission.tokens]))
    return statistics * [1, len(statistics)]


def _distinct_count(images: Sequence[set[Hashable]]) -> list[int]:
    """A value for each image, whose mean is the number of distinct items in all of them.

    Such a count is no sum over images, and a resampled set would always have fewer items. These
    values vary as the count does when one image is left out, so they give the jackknife's interval.
    """
    uses = Counter(item for image in images for item in image)
    unique = [sum(uses[item] == 1 for item in image) for image in images]
    shared = len(uses) - sum(unique)
    return [shared + len(images) * count for count in unique]


def _mean(values: Iterable[float]) -> Statistics:
    return np.array([(value, 1) for value in values], np.float64)


WORDING = (
    Metric(
        ("gender_error_share",),
        _gender_errors,
        lower_is_better=("gender_error_share",),
        needs_english=True,
    ),
    Metric(("dangling_share",), _fragments, lower_is_better=("dangling_share",)),
    Metric(("repeat_share",), _repeats, lower_is_better=("repeat_share",)),
    Metric(("mean_length",), _lengths),
    Metric(("words_used",), _words_used, has_image_scores=False),
    Metric(("distinct_share",), _distinct_captions, has_image_scores=False),
)
