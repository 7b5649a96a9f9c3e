"""All metrics by name, how a plug-in adds one, and which of them suit some references."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from data_tools.errors import InputError
from data_tools.metrics.content import CONTENT
from data_tools.metrics.inputs import GroundTruth, Submission
from data_tools.metrics.metric import Metric
from data_tools.metrics.objects import CHAIR
from data_tools.metrics.significance import Statistics
from data_tools.metrics.standard import STANDARD
from data_tools.metrics.wording import WORDING
from data_tools.registry import Registry

Function = TypeVar("Function", bound=Callable[..., Any])

METRICS: tuple[str, ...] = tuple(name for metric in STANDARD for name in metric.names)
"""COCO's seven, which `score` computes unless others are asked for."""

_BUILT_IN = (*STANDARD, CONTENT, CHAIR, *WORDING)
REGISTRY = Registry[Metric]("metric", {name: each for each in _BUILT_IN for name in each.names})


def register_metric(name: str, *, lower_is_better: bool = False) -> Callable[[Function], Function]:
    """Register `function(caption, references) -> float`, which `evaluate` averages over images.

    A caption is a list of tokens, and the references are a list of those.
    `finetune --selection-metric NAME` keeps the epoch with the highest mean, or with the lowest
    if `lower_is_better`.
    """

    def register(function: Function) -> Function:
        def statistics(submission: Submission) -> Statistics:
            pairs = zip(submission.tokens, submission.truth.reference_tokens, strict=True)
            # Other metrics read the same tokens, so a function gets copies that it may change.
            values = [function(list(own), list(map(list, others))) for own, others in pairs]
            return mean_statistics(name, values, len(values))

        lower = (name,) if lower_is_better else ()
        REGISTRY.add(name, Metric((name,), statistics, lower_is_better=lower), function)
        return function

    return register


def register_text_metric(
    name: str,
    *,
    lower_is_better: bool = False,
    needs_images: bool = False,
    needs_references: bool = True,
) -> Callable[[Function], Function]:
    """Register a function from a list of `CaptionedImage` to a number for each of them.

    It sees raw text, and all images in one call, so that it can run a model on batches. `evaluate`
    prints the mean, without the images for which it gives NaN. With `needs_images`, each image has
    its `path`. Without `needs_references`, it can also score a folder of uncaptioned images.
    """

    def register(function: Function) -> Function:
        def statistics(submission: Submission) -> Statistics:
            images = submission.captioned_images
            return mean_statistics(name, function(list(images)), len(images))

        metric = Metric(
            (name,),
            statistics,
            lower_is_better=(name,) if lower_is_better else (),
            needs_references=needs_references,
            needs_images=needs_images,
            reads_objects=True,
        )
        REGISTRY.add(name, metric, function)
        return function

    return register


def mean_statistics(name: str, values: Iterable[Any], images: int) -> Statistics:
    """The statistics of a mean over images, which leaves out those whose value is NaN."""
    try:
        numbers = np.array([float(value) for value in values])
    except (TypeError, ValueError) as error:
        raise InputError(f"The metric {name} must give a number for each image: {error}") from error
    if len(numbers) != images or np.isinf(numbers).any():
        raise InputError(
            f"The metric {name} must give one finite number, or NaN, for each of {images:,} "
            f"images. It gave {len(numbers):,}, of which {np.isinf(numbers).sum():,} are infinite."
        )
    is_defined = ~np.isnan(numbers)
    return np.stack([np.where(is_defined, numbers, 0), is_defined], axis=1)


def obstacle(name: str, truth: GroundTruth) -> str | None:
    """Why a metric can't be computed on these images, or None if it can."""
    metric = REGISTRY[name]
    if metric.needs_references and not all(truth.references.values()):
        return f"{name} needs references. Name them with --references."
    if metric.needs_images and not truth.paths.keys() >= truth.references.keys():
        return f"{name} needs the image files. Name their folder with --images."
    if metric.needs_english and not truth.has_english_words:
        reason = (
            "the references are not English" if truth.unit == "word" else "characters are scored"
        )
        return f"{name} is only for English words, and {reason}. Choose another metric."
    return None


def default_metrics(truth: GroundTruth) -> list[str]:
    """What `evaluate` computes: all that suit the references, those of plug-ins included."""
    has_references = all(truth.references.values())
    return [
        name
        for name, metric in REGISTRY.items()
        if metric.is_default
        and ((has_references and name in METRICS) or obstacle(name, truth) is None)
    ]


def check_metrics(names: Sequence[str], truth: GroundTruth) -> None:
    """Refuse a metric that is unknown, or that can't be computed on these images."""
    for name in names:
        if reason := obstacle(name, truth):
            raise InputError(reason)
