"""Score captions from any source, with intervals and a paired test. It needs no JAX."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from data_tools.datasets import Example, Split
from data_tools.datasets.loading import open_dataset
from data_tools.datasets.results import ImageId, match_results, read_results, write_results
from data_tools.errors import InputError
from data_tools.io.progress import warn
from data_tools.metrics import METRICS, Difference, Frequencies, Scores
from data_tools.metrics.inputs import GroundTruth, Submission, scored_tokens
from data_tools.metrics.labels import read_objects
from data_tools.metrics.registry import REGISTRY, check_metrics, default_metrics
from data_tools.metrics.scores import score_submission
from data_tools.metrics.wording import commonest_captions
from data_tools.text.checks import spacing_faults
from data_tools.text.endings import count_dangling
from data_tools.text.language import usual_unit
from data_tools.tokenizer import TokenUnit
from simnet.config.evaluation import EvaluateConfig, ScoringConfig
from simnet.stages.image_text import IMAGE_TEXT

if TYPE_CHECKING:
    from simnet.decoding.generator import Caption

# It runs an encoder, and `data_tools`, where the other metrics are, knows none.
REGISTRY.setdefault("image_text", IMAGE_TEXT)


@dataclass(frozen=True)
class Coverage:
    """The images of which a system has all or some."""

    split: Split | None
    """None for all images of references that state no splits."""
    examples: Sequence[Example]
    training: Sequence[Example]
    """What metrics learn about words from: the training split, or else all references."""


@dataclass(frozen=True)
class Evaluation:
    submission: Submission
    """The captions that were scored, and what they were scored against."""
    coverage: Coverage
    scores: Scores
    intervals: dict[str, tuple[float, float]]
    traits: dict[str, Any]
    """What was scored, counts of faulty captions and, for a model, its perplexity and novelty."""
    baseline: dict[str, float] = field(default_factory=dict)
    differences: dict[str, Difference] = field(default_factory=dict)
    written: Mapping[ImageId, "Caption"] = field(default_factory=dict)
    """All that a model says of its captions."""

    @property
    def captions(self) -> Mapping[ImageId, str]:
        return self.submission.captions

    @property
    def corpus(self) -> dict[str, float]:
        return self.scores.corpus

    def per_image(self) -> dict[ImageId, dict[str, float]]:
        return self.scores.per_image()


def score_captions(
    captions: Mapping[ImageId, str],
    examples: Sequence[Example],
    config: EvaluateConfig,
    training: Sequence[Example] = (),
) -> Evaluation:
    """Score captions, keyed by their examples' ids, of all or some of one split's `examples`.

    With a baseline, the images that both systems captioned are scored.
    """
    scoring = config.scoring
    others = _read_baseline(captions, examples, config)
    if config.save_results:
        write_results(config.save_results, captions)
    shared = {image: text for image, text in captions.items() if others is None or image in others}
    truth = _ground_truth([each for each in examples if each.id in shared], training, config)
    names = _chosen_metrics(scoring, truth)
    submission = Submission(shared, truth)
    scores = score_submission(submission, names)
    _warn_of_text(submission)
    if "CIDEr" in names and len(shared) == 1 and not scoring.frequencies:
        warn("CIDEr is undefined for one image alone. Name more captions with --frequencies.")

    resampling = {"samples": scoring.bootstrap_samples, "seed": config.decoding.seed}
    traits = _caption_traits(submission)
    traits |= {"split": config.split, "images_available": len(examples), "tokens": truth.unit}
    if "chair_s" in names or "chair_i" in names or "object_recall" in names:
        traits["chair_truth"] = "labels" if truth.objects else "references"
    coverage = Coverage(config.split, examples, training)
    evaluation = Evaluation(submission, coverage, scores, scores.intervals(**resampling), traits)
    if others is None:
        return evaluation
    baseline = score_submission(Submission(others, truth), names)
    return replace(
        evaluation,
        traits=traits | {"missing_from_baseline": len(captions) - len(shared)},
        baseline=baseline.corpus,
        differences=scores.compare(baseline, **resampling),
    )


def score_validation(
    captions: Sequence[str],
    examples: Sequence[Example],
    training: Sequence[Example],
    unit: TokenUnit,
    metrics: Sequence[str] = (),
) -> Scores:
    """COCO's seven and `metrics` for a caption of each example, keyed by the examples' names."""
    truth = _validation_truth(examples, training, unit)
    check_metrics(metrics, truth)
    by_name = {example.name: text for example, text in zip(examples, captions, strict=True)}
    return score_submission(Submission(by_name, truth), [*METRICS, *metrics])


def check_selection_metric(name: str, examples: Sequence[Example], unit: TokenUnit) -> None:
    """Refuse, before any training, a metric that these validation images can't be scored by."""
    check_metrics([name], _validation_truth(examples, (), unit))


def needs_images(metrics: Iterable[str]) -> bool:
    return any(REGISTRY[name].needs_images for name in metrics)


def requested_metrics(scoring: ScoringConfig) -> list[str]:
    """Those that may be computed, before the references show which of the defaults suit them."""
    defaults = [name for name, metric in REGISTRY.items() if metric.is_default]
    return [*(scoring.metrics or defaults), *["image_text"] * scoring.image_text]


def _caption_traits(submission: Submission) -> dict[str, Any]:
    """Counts that every evaluation has, whichever metrics were asked for."""
    tokens = submission.tokens
    return {
        "dangling_captions": count_dangling(tokens, submission.truth.dangling_words),
        "words_used": len({word for caption in tokens for word in caption}),
        "distinct_share": len(set(map(tuple, tokens))) / len(tokens),
        "commonest_captions": [
            {"caption": text, "images": count} for text, count in commonest_captions(submission)
        ],
    }


def _validation_truth(
    examples: Sequence[Example], training: Sequence[Example], unit: TokenUnit
) -> GroundTruth:
    return GroundTruth(
        {example.name: example.captions for example in examples},
        unit,
        [example.captions for example in training],
        {example.name: example.path for example in examples if example.path},
    )


def _ground_truth(
    scored: Sequence[Example], training: Sequence[Example], config: EvaluateConfig
) -> GroundTruth:
    scoring, unit = config.scoring, config.tokens
    if unit == "word" and "tokens" not in config.given:
        unit = usual_unit(text for example in scored for text in example.captions)
    frequencies = None
    if scoring.frequencies:
        source = replace(config.source, data=scoring.frequencies)
        counted = open_dataset(source, need_images=False, need_splits=False).examples
        tokens = [[scored_tokens(text, unit) for text in each.captions] for each in counted]
        frequencies = Frequencies.count(tokens)
    return GroundTruth(
        references={example.id: example.captions for example in scored},
        unit=unit,
        training=[example.captions for example in training],
        paths={example.id: example.path for example in scored if example.path},
        objects=read_objects(scoring.objects, scored) if scoring.objects else {},
        frequencies=frequencies,
    )


def _chosen_metrics(scoring: ScoringConfig, truth: GroundTruth) -> list[str]:
    names = [*(scoring.metrics or default_metrics(truth)), *["image_text"] * scoring.image_text]
    if scoring.objects and not any(REGISTRY[name].reads_objects for name in names):
        raise InputError(
            "--objects is for CHAIR, which needs English references and a place among any "
            "--metrics. Leave --objects out."
        )
    if scoring.frequencies and "CIDEr" not in names:
        raise InputError("--frequencies is for CIDEr, which is not computed. Leave it out.")
    return names


def _read_baseline(
    captions: Mapping[ImageId, str], examples: Sequence[Example], config: EvaluateConfig
) -> dict[ImageId, str] | None:
    if (path := config.scoring.baseline) is None:
        return None
    others = match_results(path, read_results(path), examples)
    missing = captions.keys() - others.keys()
    if len(missing) == len(captions):
        raise InputError(f"--baseline {path} has none of the scored images. Name another file.")
    if missing and "split" in config.given:
        raise InputError(
            f"--baseline {path} lacks {len(missing):,} of the {len(captions):,} {config.split} "
            f"images, such as {min(missing, key=str)!r}. Add them, or leave --split out to "
            "compare on the images that both have."
        )
    return others


def _warn_of_text(submission: Submission) -> None:
    captions = submission.captions.values()
    if empty := sum(not caption.strip() for caption in captions):
        warn(f"empty captions score 0: {empty:,} of {len(captions):,}")
    # Only `--tokens word` leads here, or captions in another script than their references.
    references = (image[0] for image in submission.truth.reference_tokens if image)
    faults = dict(spacing_faults(references)) | dict(spacing_faults(submission.tokens))
    for fault, share in faults.items():
        warn(f"{fault}: {share}")
