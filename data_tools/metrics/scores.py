"""Scoring a system's captions against references."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float64
from numpy import ndarray

from data_tools.errors import InputError
from data_tools.io.progress import warn
from data_tools.metrics import significance
from data_tools.metrics.bleu import Bleu
from data_tools.metrics.cider import Cider
from data_tools.metrics.corpus import Corpus, check_length
from data_tools.metrics.frequencies import Frequencies, count_frequencies
from data_tools.metrics.meteor.metric import Meteor
from data_tools.metrics.metric import Metric, on_every_core
from data_tools.metrics.rouge import Rouge
from data_tools.registry import Registry
from data_tools.tokenizer import TokenUnit, tokenize

METRICS: tuple[str, ...] = (*Bleu.names, *Meteor.names, *Rouge.names, *Cider.names)
"""Those that are computed unless others are asked for."""
MAX_CHARACTERS = 20_000

METRIC_BUILDERS = Registry[Callable[[Corpus, Callable[[], Frequencies]], Metric]](
    "metric",
    {
        **dict.fromkeys(Bleu.names, lambda corpus, _: Bleu(corpus)),
        "METEOR": lambda corpus, _: Meteor(corpus, paraphrases=True),
        "ROUGE_L": lambda corpus, _: Rouge(corpus),
        "CIDEr": lambda corpus, frequencies: Cider(corpus, frequencies()),
    },
)


class Scores:
    """What `score` returns. Values are unscaled, as in COCO's files, and NaN where undefined."""

    def __init__(
        self,
        images: Sequence[Hashable],
        names: Sequence[str],
        statistics: Mapping[type[Metric], significance.Statistics],
    ) -> None:
        self._images, self._names = tuple(images), tuple(names)
        self._kinds = tuple(statistics)
        self._statistics = np.hstack(list(statistics.values()))
        self._boundaries = np.cumsum([part.shape[1] for part in statistics.values()])[:-1]
        totals = self._values(self._statistics.sum(axis=0, keepdims=True))
        self.corpus: dict[str, float] = self._named(totals[0].tolist())
        """Each metric over all images. For BLEU and METEOR this is not the mean of the images."""

    def per_image(self) -> dict[Any, dict[str, float]]:
        rows = self._values(self._statistics).tolist()
        return dict(zip(self._images, map(self._named, rows), strict=True))

    def intervals(self, *, samples: int = 1000, seed: int = 0) -> dict[str, tuple[float, float]]:
        """95% percentile intervals of the corpus scores, from a bootstrap over images."""
        resampled = significance.bootstrap(self._statistics, self._values, samples, seed)
        return self._named(significance.central_95(resampled))

    def compare(
        self, baseline: "Scores", *, samples: int = 1000, seed: int = 0
    ) -> dict[str, significance.Difference]:
        """These scores minus another system's on the same images, with a paired test."""
        if (self._images, self._names) != (baseline._images, baseline._names):
            raise InputError("A paired test needs scores of the same images and the same metrics.")
        return self._named(
            significance.paired_test(
                self._statistics, baseline._statistics, self._values, samples, seed
            )
        )

    def by_group(self, groups: int) -> dict[str, list[float]]:
        """Deal the images into groups, and give each its jackknife pseudo-value of every score."""
        groups = min(groups, len(self._images))
        if groups == 1:
            return {name: [value] for name, value in self.corpus.items()}
        total = self._statistics.sum(axis=0, keepdims=True)
        rests = total - [self._statistics[group::groups].sum(axis=0) for group in range(groups)]
        values = groups * self._values(total) - (groups - 1) * self._values(rests)
        return self._named(values.T.tolist())

    def __repr__(self) -> str:
        return f"Scores({self.corpus})"

    def _values(self, sums: Float64[ndarray, "n statistics"]) -> Float64[ndarray, "n metrics"]:
        columns: dict[str, ndarray] = {}
        for kind, part in zip(self._kinds, np.split(sums, self._boundaries, axis=1), strict=True):
            columns.update(zip(kind.names, kind.values(part).T, strict=True))
        return np.stack([columns[name] for name in self._names], axis=1)

    def _named(self, row: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self._names, row, strict=True))


def score(
    candidates: Mapping[Any, str],
    references: Mapping[Any, Sequence[str]],
    *,
    unit: TokenUnit = "word",
    metrics: Sequence[str] = METRICS,
    frequencies: Frequencies | None = None,
) -> Scores:
    """Score one raw caption for each image against that image's raw references.

    Images without a candidate are left out. CIDEr's frequencies are those of the scored images'
    references, as in COCO's evaluation, unless `frequencies` supplies others.
    """
    _check_request(candidates, references, metrics)
    # An order that depends on the ids alone gives the same intervals for any order of rows.
    images = sorted(candidates, key=str)
    texts = [(image, "A reference", text) for image in images for text in references[image]]
    texts += [(image, "The caption", candidates[image]) for image in images]
    corpus = Corpus.index(_tokens(image, role, text, unit) for image, role, text in texts)
    starts = np.cumsum([0, *(len(references[image]) for image in images)])
    comparisons = np.stack([starts[-1] + np.arange(len(images)), starts[:-1], starts[1:]], axis=1)

    if "CIDEr" in metrics and len(images) == 1 and frequencies is None:
        warn("CIDEr is undefined for one image alone. Supply frequencies from more images.")
    inputs = corpus, lambda: frequencies or count_frequencies(corpus, starts)
    built = [build(*inputs) for build in dict.fromkeys(METRIC_BUILDERS[name] for name in metrics)]
    statistics = {type(each): on_every_core(each.statistics, comparisons) for each in built}
    return Scores(images, metrics, statistics)


def _check_request(
    candidates: Mapping[Any, str], references: Mapping[Any, Sequence[str]], metrics: Sequence[str]
) -> None:
    if not metrics or not set(metrics) <= set(METRIC_BUILDERS):
        raise InputError(
            f"Metrics must be a list from {', '.join(METRIC_BUILDERS)}, not {metrics!r}."
        )
    if not isinstance(candidates, Mapping) or not isinstance(references, Mapping):
        raise InputError("Candidates and references must be dictionaries that are keyed by image.")
    if not candidates:
        raise InputError("There are no captions to score.")
    for image in candidates:
        if not references.get(image):
            raise InputError(f"Image {image!r} has no references. Add some, or leave it out.")
        if isinstance(references[image], str):
            raise InputError(f"The references of image {image!r} must be a list of strings.")


def _tokens(image: Hashable, role: str, text: str, unit: TokenUnit) -> list[str]:
    place = f"{role} of image {image!r}"
    if not isinstance(text, str):
        raise InputError(f"{place} must be a string, not {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise InputError(
            f"{place} has {len(text):,} characters, and at most {MAX_CHARACTERS:,} can be scored. "
            "Shorten it."
        )
    tokens = tokenize(text, unit)
    check_length(tokens, place)
    return tokens
