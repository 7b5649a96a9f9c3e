"""Score captions from any source, with intervals and a paired test. It needs no JAX."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data_tools.datasets import DataSource, Example
from data_tools.datasets.findings import enumerate_cases
from data_tools.datasets.loading import open_dataset
from data_tools.datasets.results import ImageId, match_results, read_results, write_results
from data_tools.errors import InputError
from data_tools.io.progress import warn
from data_tools.metrics import Difference, Frequencies, Scores, score
from data_tools.metrics.scores import MAX_CHARACTERS, METRIC_BUILDERS
from data_tools.text.checks import count_dangling, spacing_faults
from data_tools.tokenizer import TokenUnit, tokenize
from simnet import runtime
from simnet.config.decoding import Decoding
from simnet.config.evaluation import EvaluateConfig
from simnet.config.features import FeatureConfig
from simnet.config.settings import flag, hints_of
from simnet.stages.extract import uncaptioned

if TYPE_CHECKING:
    from simnet.decoding.generator import Caption

_FOREIGN_SHARE = 0.05  # of letters outside ASCII; Vietnamese has about a quarter
_DANGLING_SHARE = 0.05
_ONLY_FOR_MODELS = (
    *(name for name in hints_of(Decoding) if name != "seed"),
    *hints_of(FeatureConfig),
    "images",
    "precision",
)


@dataclass(frozen=True)
class Evaluation:
    captions: Mapping[ImageId, str]
    scores: Sequence[Scores]
    """Those against the references, and then any image-text score."""
    intervals: dict[str, tuple[float, float]]
    traits: dict[str, Any]
    """Counts of faulty captions and, for a model, its perplexity and variety."""
    baseline: dict[str, float] = field(default_factory=dict)
    differences: dict[str, Difference] = field(default_factory=dict)
    written: Mapping[ImageId, "Caption"] = field(default_factory=dict)
    """All that a model says of its captions."""

    @property
    def corpus(self) -> dict[str, float]:
        return _merged(each.corpus for each in self.scores)

    def per_image(self) -> dict[ImageId, dict[str, float]]:
        parts = [each.per_image() for each in self.scores]
        return {image: _merged(part[image] for part in parts) for image in self.captions}


def score_results(config: EvaluateConfig) -> Evaluation:
    references = config.references or config.source.data
    pictures = config.source.images if config.scoring.image_text else None
    if config.results is None or not (references or pictures):
        raise InputError("Name a --model, or a results file with --results and its --references.")
    if config.references and config.source.data:
        raise InputError("--references and --data both name the references. Choose one.")
    for_images = {"images", "precision"} if config.scoring.image_text else set()
    for name in config.given.keys() & {*_ONLY_FOR_MODELS} - for_images:
        raise InputError(f"{flag(name)} is for a --model, not for --results. Leave it out.")
    captions = read_results(config.results)
    if references:
        needs = config.scoring.image_text, "split" in config.given
        examples = _read_examples(config.source, references, *needs)
    else:
        examples = uncaptioned(Path(str(pictures)).expanduser())
    captions = match_results(config.results, captions, examples)
    outside = [e.name for e in examples if e.id in captions and e.split != config.split]
    if outside and "split" in config.given:
        raise InputError(
            f"{config.results} has images that are not in the {config.split} split of "
            f"{references}: {enumerate_cases(outside, most=3)}. Leave --split out."
        )
    try:
        return score_captions(captions, examples, config)
    except InputError as error:
        raise InputError(f"While scoring {config.results} against {references}: {error}") from error


def score_captions(
    captions: Mapping[ImageId, str], examples: Sequence[Example], config: EvaluateConfig
) -> Evaluation:
    """The captions are keyed by their examples' ids."""
    if config.save_results:
        write_results(config.save_results, captions)
    scoring, unit = config.scoring, config.tokens
    references = {example.id: example.captions for example in examples if example.id in captions}
    has_references = any(references.values())
    traits = {
        "dangling_captions": _check_text(captions, references if has_references else {}, unit)
    }
    options: dict[str, Any] = {"unit": unit, "metrics": scoring.metrics or list(METRIC_BUILDERS)}
    if scoring.frequencies:
        counted = _read_examples(config.source, scoring.frequencies)
        tokens = [[tokenize(text, unit) for text in example.captions] for example in counted]
        options["frequencies"] = Frequencies.count(tokens)
    resampling = {"samples": scoring.bootstrap_samples, "seed": config.decoding.seed}

    def all_scores(texts: Mapping[ImageId, str]) -> list[Scores]:
        found = [score(texts, references, **options)] if has_references else []
        if scoring.image_text:
            from simnet.stages.image_text import score_image_text

            found.append(score_image_text(texts, examples, runtime.start(config.runtime)))
        return found

    scores = all_scores(captions)
    intervals = _merged(each.intervals(**resampling) for each in scores)
    evaluation = Evaluation(captions, scores, intervals, traits)
    if scoring.baseline is None:
        return evaluation

    others = match_results(scoring.baseline, read_results(scoring.baseline), examples)
    if unshared := others.keys() ^ captions.keys():
        raise InputError(
            f"{scoring.baseline}: a paired test needs the same images on both sides, and "
            f"{len(unshared):,} are on one only, such as {min(unshared, key=str)!r}."
        )
    pairs = list(zip(scores, all_scores(others), strict=True))
    differences = _merged(ours.compare(theirs, **resampling) for ours, theirs in pairs)
    baseline = _merged(theirs.corpus for _, theirs in pairs)
    return replace(evaluation, baseline=baseline, differences=differences)


def _merged(parts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    return {name: value for part in parts for name, value in part.items()}


def _check_text(
    captions: Mapping[ImageId, str], references: Mapping[ImageId, Sequence[str]], unit: TokenUnit
) -> int:
    """Warn of whatever makes the scores misleading. Returns how many captions break off."""
    sample = [texts[0] for texts in references.values()][:1000]
    letters = [character for text in sample for character in text if character.isalpha()]
    if unit == "character" or sum(not c.isascii() for c in letters) > _FOREIGN_SHARE * len(letters):
        warn("METEOR is for English words. On these captions it has no standard meaning.")
    if empty := sum(not caption.strip() for caption in captions.values()):
        warn(f"empty captions score 0: {empty:,} of {len(captions):,}")
    written = [tokenize(text[:MAX_CHARACTERS]) for text in captions.values()]
    if unit == "word":
        faults = dict(spacing_faults(map(tokenize, sample))) | dict(spacing_faults(written))
        for fault, share in faults.items():
            warn(f"{fault}: {share}")
    if (dangling := count_dangling(written)) > _DANGLING_SHARE * len(written):
        warn(f'captions stop on a word such as "a" or "is": {dangling:,} of {len(written):,}')
    return dangling


def _read_examples(
    source: DataSource, path: Path, need_images: bool = False, need_splits: bool = False
) -> Sequence[Example]:
    source = replace(source, data=path)
    return open_dataset(source, need_images=need_images, need_splits=need_splits).examples
