"""Any system's results file: which images of the references it covers, and its scores."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from data_tools.datasets import Dataset, DataSource, Split
from data_tools.datasets.findings import enumerate_cases
from data_tools.datasets.loading import open_dataset
from data_tools.datasets.results import ImageId, match_results, read_results
from data_tools.errors import InputError
from simnet.config.decoding import Decoding
from simnet.config.evaluation import EvaluateConfig
from simnet.config.features import FeatureConfig
from simnet.config.settings import flag, hints_of
from simnet.runtime import RuntimeConfig
from simnet.stages.extract import uncaptioned
from simnet.stages.scoring import (
    Coverage,
    Evaluation,
    needs_images,
    requested_metrics,
    score_captions,
)

# Fewer images could all lie in a drawn val or test split by chance.
_FEWEST_OF_A_DRAWN_SPLIT = 5


def score_results(config: EvaluateConfig) -> Evaluation:
    references = config.references or config.source.data
    with_images = needs_images(requested_metrics(config.scoring))
    folder = config.source.images if with_images else None
    if config.results is None or not (references or folder):
        raise InputError("Name a --model, or a results file with --results and its --references.")
    _check_flags(config, with_images)
    results = read_results(config.results)
    split = config.split if "split" in config.given else None
    if references:
        source = replace(config.source, data=references)
        dataset = open_references(source, split, need_images=with_images)
        captions = match_results(config.results, results, dataset.examples)
        coverage = find_coverage(config.results, captions.keys(), dataset, source, split)
    else:
        coverage = Coverage(None, uncaptioned(Path(str(folder)).expanduser()), ())
        captions = match_results(config.results, results, coverage.examples)
    try:
        evaluation = score_captions(captions, coverage.examples, config, coverage.training)
    except InputError as error:
        against = references or folder
        raise InputError(f"While scoring {config.results} against {against}: {error}") from error
    traits = evaluation.traits | {"split": coverage.split}
    return replace(evaluation, coverage=coverage, traits=traits)


def open_references(source: DataSource, split: Split | None, need_images: bool = False) -> Dataset:
    """A lone annotation file is taken by itself: nearby folders don't say what its splits are."""
    need_splits = split is not None or Path(str(source.data)).expanduser().is_dir()
    return open_dataset(source, need_images=need_images, need_splits=need_splits)


def find_coverage(
    path: Path,
    images: Collection[ImageId],
    dataset: Dataset,
    source: DataSource,
    split: Split | None,
) -> Coverage:
    """A `split` that was asked for must be there whole. Stated splits are never mixed.

    A val split that was drawn from a stated train split is a part of that one.
    """
    counts = Counter(example.split for example in dataset.examples if example.id in images)
    if split is not None:
        _check_whole_split(path, images, dataset, source, split)
    elif dataset.stated_splits and (counts.keys() <= dataset.stated_splits or "test" in counts):
        if len(counts) > 1:
            parts = " and ".join(f"{count:,} {name}" for name, count in counts.most_common())
            raise InputError(
                f"{path} mixes the splits of {source.data}: it has {parts} images. A score over "
                "them would mean nothing. Keep the images of one split."
            )
    elif len(counts) > 1 or "train" in counts or len(images) < _FEWEST_OF_A_DRAWN_SPLIT:
        return Coverage(None, dataset.examples, dataset.examples)
    (found,) = counts
    return Coverage(found, dataset.split(found), dataset.split("train") or dataset.examples)


def _check_whole_split(
    path: Path, images: Collection[ImageId], dataset: Dataset, source: DataSource, split: Split
) -> None:
    if outside := [e.name for e in dataset.examples if e.id in images and e.split != split]:
        raise InputError(
            f"{path} has images that are not in the {split} split of {source.data}: "
            f"{enumerate_cases(outside, most=3)}. Take them out, or leave --split out."
        )
    examples = dataset.split(split)
    if missing := [example.name for example in examples if example.id not in images]:
        raise InputError(
            f"{path} lacks {len(missing):,} of the {len(examples):,} {split} images of "
            f"{source.data}: {enumerate_cases(missing, most=3)}. Caption them too, or leave "
            "--split out to score a subset."
        )


def _check_flags(config: EvaluateConfig, with_images: bool) -> None:
    if config.references and config.source.data:
        raise InputError("--references and --data both name the references. Choose one.")
    for_models = {*hints_of(Decoding), *hints_of(FeatureConfig), *hints_of(RuntimeConfig)} - {
        "seed"
    }
    if typed := sorted(for_models & config.given.keys()):
        raise InputError(f"{flag(typed[0])} is for a --model, not for --results. Leave it out.")
    if "images" in config.given and not with_images:
        raise InputError("--images is for a --model, or for a metric such as --image-text.")
    if "split" in config.given and not (config.references or config.source.data):
        raise InputError("--split needs --references, which say what is in it. Leave it out.")
