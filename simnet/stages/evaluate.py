"""Score a system's captions against references, with intervals and a paired test. Needs no JAX."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from data_tools.datasets import DataSource, Example
from data_tools.datasets.loading import open_dataset
from data_tools.datasets.results import ImageId, match_results, read_results
from data_tools.errors import InputError
from data_tools.io.progress import warn
from data_tools.metrics import Difference, Frequencies, Scores, score
from data_tools.text.tokenizer import TokenUnit, tokenize
from simnet.config.commands import EvaluateConfig, ScoringConfig

_FOREIGN_SHARE = 0.05  # of letters outside ASCII; Vietnamese has about a quarter


@dataclass(frozen=True)
class Evaluation:
    captions: Mapping[ImageId, str]
    scores: Scores
    intervals: dict[str, tuple[float, float]]
    baseline: Scores | None = None
    differences: dict[str, Difference] | None = None
    traits: Mapping[str, float] = field(default_factory=dict)
    """A model's perplexity, and the variety of its captions."""


def run(config: EvaluateConfig) -> Evaluation:
    references = config.references or config.source.data
    if config.results is None or references is None:
        raise InputError("Name a --model, or a results file with --results and its --references.")
    captions = read_results(config.results)
    examples = _read_examples(config.source, references)
    captions = match_results(config.results, captions, examples)
    try:
        return evaluate_captions(
            captions, examples, config.tokens, config.source, config.scoring, config.decoding.seed
        )
    except InputError as error:
        raise InputError(f"While scoring {config.results} against {references}: {error}") from error


def evaluate_captions(
    captions: Mapping[ImageId, str],
    examples: Sequence[Example],
    unit: TokenUnit,
    source: DataSource,
    config: ScoringConfig,
    seed: int,
) -> Evaluation:
    """Score captions that are keyed by their examples' ids. `source` says how to read files."""
    references = {example.id: example.captions for example in examples if example.id in captions}
    if unit == "character" or _is_foreign([texts[0] for texts in references.values()]):
        warn("METEOR is for English words. On these captions it has no standard meaning.")
    if empty := sum(not caption.strip() for caption in captions.values()):
        warn(f"empty captions score 0: {empty:,} of {len(captions):,}")

    frequencies = None
    if config.frequencies:
        counted = _read_examples(source, config.frequencies)
        frequencies = Frequencies.count([[tokenize(c, unit) for c in e.captions] for e in counted])
    scores = score(captions, references, unit=unit, frequencies=frequencies)
    intervals = scores.intervals(samples=config.bootstrap_samples, seed=seed)
    if config.baseline is None:
        return Evaluation(captions, scores, intervals)

    others = match_results(config.baseline, read_results(config.baseline), examples)
    if unshared := others.keys() ^ captions.keys():
        raise InputError(
            f"{config.baseline}: a paired test needs the same images on both sides, and "
            f"{len(unshared):,} are on one only, such as {min(unshared, key=str)!r}."
        )
    baseline = score(others, references, unit=unit, frequencies=frequencies)
    differences = scores.compare(baseline, samples=config.bootstrap_samples, seed=seed)
    return Evaluation(captions, scores, intervals, baseline, differences)


def _read_examples(source: DataSource, path: Path) -> Sequence[Example]:
    dataset = open_dataset(replace(source, data=path), need_images=False)
    return dataset.examples


def _is_foreign(texts: Sequence[str]) -> bool:
    letters = [character for text in texts[:1000] for character in text if character.isalpha()]
    return sum(not letter.isascii() for letter in letters) > _FOREIGN_SHARE * len(letters)
