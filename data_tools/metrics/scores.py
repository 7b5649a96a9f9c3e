"""Scoring a system's captions against references."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float64
from numpy import ndarray

from data_tools.errors import InputError
from data_tools.io.progress import warn
from data_tools.metrics import significance
from data_tools.metrics.frequencies import Frequencies
from data_tools.metrics.inputs import GroundTruth, Submission
from data_tools.metrics.metric import Metric
from data_tools.metrics.registry import METRICS, REGISTRY, check_metrics
from data_tools.text.language import usual_unit
from data_tools.tokenizer import TokenUnit


class Scores:
    """What `score` returns. Values are unscaled, as in COCO's files, and NaN where undefined."""

    def __init__(
        self,
        images: Sequence[Hashable],
        names: Sequence[str],
        statistics: Mapping[Metric, significance.Statistics],
    ) -> None:
        self._images, self._names = tuple(images), tuple(names)
        self._metrics = tuple(statistics)
        self._statistics = np.hstack(list(statistics.values()))
        self._boundaries = np.cumsum([part.shape[1] for part in statistics.values()])[:-1]
        totals = self._values(self._statistics.sum(axis=0, keepdims=True))
        self.corpus: dict[str, float] = self._named(totals[0].tolist())
        """Each metric over all images. For BLEU and METEOR this is not the mean of the images."""
        computed = {name for metric in self._metrics for name in metric.names}
        self.computed: list[str] = [name for name in self._names if name in computed]
        """The names in `corpus`, less METEOR if the references are not English words."""

    def per_image(self) -> dict[Any, dict[str, float]]:
        whole_set = {n for each in self._metrics if not each.has_image_scores for n in each.names}
        rows = map(self._named, self._values(self._statistics).tolist())
        return {
            image: {name: value for name, value in row.items() if name not in whole_set}
            for image, row in zip(self._images, rows, strict=True)
        }

    def intervals(self, *, samples: int = 1000, seed: int = 0) -> dict[str, tuple[float, float]]:
        """95% percentile intervals of the corpus scores, from a bootstrap over images."""
        resampled = significance.bootstrap(self._statistics, self._values, samples, seed)
        return self._named(significance.central_95(resampled))

    def compare(
        self, baseline: "Scores", *, samples: int = 1000, seed: int = 0
    ) -> dict[str, significance.Difference]:
        """These scores minus another system's on the same images, with a paired test."""
        same_metrics = (self._names, self.computed) == (baseline._names, baseline.computed)
        if self._images != baseline._images or not same_metrics:
            raise InputError("A paired test needs scores of the same images and the same metrics.")
        return self._named(
            significance.paired_test(
                self._statistics, baseline._statistics, self._values, samples, seed
            )
        )

    def merit(self, name: str) -> float:
        """A corpus score such that higher is better: negated for a metric that counts errors."""
        return -self.corpus[name] if self._is_lower_better(name) else self.corpus[name]

    def gain_over(self, baseline: "Scores", name: str) -> significance.Difference:
        """The paired difference in `merit`, which is above 0 if these captions are the better."""
        if self._is_lower_better(name):
            return baseline.compare(self)[name]
        return self.compare(baseline)[name]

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

    def _is_lower_better(self, name: str) -> bool:
        return any(name in metric.lower_is_better for metric in self._metrics)

    def _values(self, sums: Float64[ndarray, "n statistics"]) -> Float64[ndarray, "n metrics"]:
        columns = dict.fromkeys(self._names, np.full(len(sums), np.nan))
        parts = np.split(sums, self._boundaries, axis=1)
        for metric, part in zip(self._metrics, parts, strict=True):
            columns.update(zip(metric.names, metric.values(part).T, strict=True))
        return np.stack([columns[name] for name in self._names], axis=1)

    def _named(self, row: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self._names, row, strict=True))


def score(
    candidates: Mapping[Any, str],
    references: Mapping[Any, Sequence[str]],
    *,
    unit: TokenUnit | None = None,
    metrics: Sequence[str] = METRICS,
    frequencies: Frequencies | None = None,
) -> Scores:
    """Score one raw caption for each image against that image's raw references.

    Images without a candidate are left out. The unit is by default characters for a script without
    spaces, and words otherwise. METEOR is only for English words: elsewhere it is NaN among the
    usual seven, and an error if it is picked out. CIDEr's frequencies are those of the scored
    images' references, as in COCO's evaluation, unless `frequencies` supplies others.
    """
    _check_request(candidates, references, metrics)
    if "CIDEr" in metrics and len(candidates) == 1 and frequencies is None:
        warn("CIDEr is undefined for one image alone. Supply frequencies from more images.")
    scored = {image: references[image] for image in sorted(candidates, key=str)}
    unit = unit or usual_unit(text for texts in scored.values() for text in texts)
    truth = GroundTruth(scored, unit, frequencies=frequencies)
    return score_submission(Submission(candidates, truth), metrics)


def score_submission(submission: Submission, names: Sequence[str]) -> Scores:
    """As `score`, for captions whose images may also have files, labels and a training set."""
    names = list(dict.fromkeys(names))
    wanted = names
    if set(METRICS) <= set(names) and not submission.truth.has_english_words:
        wanted = [name for name in names if name != "METEOR"]
    check_metrics(wanted, submission.truth)
    metrics = dict.fromkeys(REGISTRY[name] for name in wanted)
    statistics = {metric: metric.statistics(submission) for metric in metrics}
    return Scores(submission.truth.images, names, statistics)


def _check_request(
    candidates: Mapping[Any, str], references: Mapping[Any, Sequence[str]], metrics: Sequence[str]
) -> None:
    if not metrics or not set(metrics) <= set(REGISTRY):
        raise InputError(f"Metrics must be a list from {', '.join(REGISTRY)}, not {metrics!r}.")
    if not isinstance(candidates, Mapping) or not isinstance(references, Mapping):
        raise InputError("Candidates and references must be dictionaries that are keyed by image.")
    if not candidates:
        raise InputError("There are no captions to score.")
    for image, caption in candidates.items():
        if not references.get(image):
            raise InputError(f"Image {image!r} has no references. Add some, or leave it out.")
        if isinstance(references[image], str):
            raise InputError(f"The references of image {image!r} must be a list of strings.")
        _check_is_text(caption, "The caption", image)
        for reference in references[image]:
            _check_is_text(reference, "A reference", image)


def _check_is_text(text: object, role: str, image: Hashable) -> None:
    if not isinstance(text, str):
        raise InputError(f"{role} of image {image!r} must be a string, not {type(text).__name__}.")
