"""The systems of a report, whether models or results files, scored on the images that all have."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from data_tools.datasets import Dataset, DataSource, Example, Split, load_dataset
from data_tools.datasets.image_files import ImageFolder
from data_tools.datasets.results import ImageId, match_results, read_results
from data_tools.errors import InputError
from data_tools.io.progress import warn
from data_tools.metrics.inputs import GroundTruth, Submission
from data_tools.metrics.labels import read_objects
from data_tools.text.language import usual_unit
from data_tools.tokenizer import TokenUnit
from simnet.config.evaluation import ReportConfig
from simnet.reports.analysis import Analysis
from simnet.reports.attention import AttentionMaps
from simnet.reports.page import CaptionsSection, System
from simnet.reports.plots import LearningCurves
from simnet.stages.results_files import find_coverage
from simnet.stages.scoring import Coverage


@dataclass(frozen=True)
class Entrant:
    """A system before it is scored."""

    name: str
    captions: Mapping[ImageId, str]
    coverage: Coverage
    source: DataSource
    unit: TokenUnit = "word"
    """What a model writes."""
    curves: LearningCurves = field(default_factory=LearningCurves)
    notes: Sequence[str] = ()
    draw_attention: Callable[[Path, ImageId], AttentionMaps] | None = None


def read_entrant(
    name: str, path: Path, dataset: Dataset, source: DataSource, split: Split | None
) -> Entrant:
    """A results file. If a `split` is given, it must have all of it."""
    captions = match_results(path, read_results(path), dataset.examples)
    coverage = find_coverage(path, captions.keys(), dataset, source, split)
    return Entrant(name, captions, coverage, source)


def compare(entrants: Sequence[Entrant], config: ReportConfig) -> CaptionsSection:
    first = entrants[0]
    examples = with_pictures(_shared_examples(entrants), first.source)
    unit: TokenUnit = "character"
    if any(entrant.unit == "word" for entrant in entrants):
        unit = usual_unit(text for example in examples for text in example.captions)
    truth = GroundTruth(
        references={example.id: example.captions for example in examples},
        unit=unit,
        training=[example.captions for example in first.coverage.training],
        paths={example.id: example.path for example in examples if example.path},
        objects=read_objects(config.objects, examples) if config.objects else {},
    )
    if config.objects and not truth.has_english_words:
        raise InputError("--objects is for CHAIR, which needs English references. Leave it out.")
    systems = []
    for each in entrants:
        captions = {example.id: each.captions[example.id] for example in examples}
        analysis = Analysis(Submission(captions, truth))
        systems.append(System(each.name, analysis, each.curves, each.notes, each.draw_attention))
    return CaptionsSection(
        systems=systems,
        examples=examples,
        available=len(first.coverage.examples),
        split=first.coverage.split,
        unit=unit,
        has_labels=bool(config.objects),
        gallery_size=config.gallery,
    )


def with_pictures(examples: Sequence[Example], source: DataSource) -> list[Example]:
    """Each with its file if that is there. References and supplied features need none."""
    if all(example.path for example in examples):
        return list(examples)
    paths: dict[str, Path | None]
    try:
        paths = {example.name: example.path for example in load_dataset(source).examples}
    except InputError:  # some of the data's pictures are missing, though maybe none of these
        data = Path(str(source.data)).expanduser()
        root = source.images or (data if data.is_dir() else data.parent)
        folder = ImageFolder(root.expanduser())
        found = {example.name: folder.find(example.name, example.name) for example in examples}
        paths = {name: files[0] for name, files in found.items() if len(files) == 1}
    if missing := sum(example.name not in paths for example in examples):
        warn(
            f"the report has no picture for {missing:,} of {len(examples):,} images. "
            "Name their folder with --images."
        )
    return [replace(example, path=paths.get(example.name)) for example in examples]


def _shared_examples(entrants: Sequence[Entrant]) -> list[Example]:
    first, *others = entrants
    shared = [each for each in first.coverage.examples if each.id in first.captions]
    for entrant in others:
        references = {each.id: each.captions for each in entrant.coverage.examples}
        shared = [each for each in shared if each.id in entrant.captions]
        if not shared or any(references[each.id] != each.captions for each in shared):
            raise InputError(
                f"{entrant.name} has other images or references than the systems before it. "
                "Name one --data and one --split, or give it a report of its own."
            )
    return shared
