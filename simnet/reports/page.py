"""One self-contained HTML page about some runs, and about any system's captions."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from data_tools.datasets import Example, Split
from data_tools.datasets.results import ImageId
from data_tools.errors import InputError
from data_tools.io.storage import atomic_write, check_output, write_output
from data_tools.metrics import display
from simnet.reports import comparison
from simnet.reports.analysis import Analysis, ListedWord, choose_gallery
from simnet.reports.attention import AttentionMaps
from simnet.reports.html import render, thumbnail
from simnet.reports.plots import LearningCurves, Plot, plot_curves, plot_predictions

_SIGNATURE, _SIGNATURE_WITHIN = b"\n<title>SimNet report</title>\n", 1000


@dataclass(frozen=True)
class AblationSection:
    name: str
    split: Split | None
    """None if an earlier release didn't record it."""
    summaries: Sequence[comparison.Summary]

    @property
    def tables(self) -> list[list[list[str]]]:
        """CIDEr, its difference and the verdict come first, since the table may not all fit."""
        scores, *others = comparison.tables(self.summaries)
        return [[[name, *row[-3:], *row[:-3]] for name, *row in scores], *others]


@dataclass(frozen=True)
class PretrainingSection:
    name: str
    curves: LearningCurves
    outputs: Sequence[str]
    true: Float[np.ndarray, "pairs outputs"]
    predicted: Float[np.ndarray, "pairs outputs"]
    clusters: Sequence[tuple[int, Sequence[Example]]]
    """The size of some clusters, and a few of their images."""
    pairs: Sequence[tuple[Example, Example, float, float, float]]
    """Two images, their cos, and the mean of their true and of their predicted ψ."""


@dataclass(frozen=True)
class System:
    """A model or a results file."""

    name: str
    analysis: Analysis
    curves: LearningCurves = field(default_factory=LearningCurves)
    notes: Sequence[str] = ()
    """What a reader must know to judge its scores."""
    draw_attention: Callable[[Path, ImageId], AttentionMaps] | None = None


@dataclass(frozen=True)
class CaptionsSection:
    """Systems that were all scored on the same images."""

    systems: Sequence[System]
    examples: Sequence[Example]
    """The scored images."""
    available: int
    """How many images their split has."""
    split: Split | None
    unit: str
    has_labels: bool
    gallery_size: int


def check_page(path: Path) -> None:
    """Refuse to replace anything but a report."""
    if not _is_report(path):
        check_output(path, "--out")


def write_page(
    path: Path,
    ablations: Sequence[AblationSection],
    towers: Sequence[PretrainingSection],
    captions: CaptionsSection | None,
) -> None:
    page = render(
        "page.html",
        ablations=ablations,
        towers=towers,
        captions=captions,
        **(_about_captions(captions) if captions else {}),
        comparison=comparison,
        display=display,
        plot_of=Plot.of,
        plot_curves=plot_curves,
        plot_predictions=plot_predictions,
        thumbnail=thumbnail,
        attention=_attention,
    )
    path = path.expanduser().resolve()
    with atomic_write(path) if _is_report(path) else write_output(path, "--out") as file:
        file.write(page.encode(errors="replace"))


def _is_report(path: Path) -> bool:
    if path.expanduser().is_file():
        with suppress(OSError), path.expanduser().open("rb") as file:
            return _SIGNATURE in file.read(_SIGNATURE_WITHIN)
    return False


def _about_captions(section: CaptionsSection) -> dict[str, Any]:
    analyses = [system.analysis for system in section.systems]
    by_id = {example.id: example for example in section.examples}
    gallery = choose_gallery(list(by_id), analyses, section.gallery_size)
    places = {image: place for place, image in enumerate(gallery)}

    def places_of(word: ListedWord) -> list[int]:
        return [places[image] for image in word.images if image in places]

    # CIDEr comes first, since a narrow window shows only the first few columns at once.
    names = sorted(analyses[0].scores.computed, key=lambda name: name != "CIDEr")
    return {
        "gallery": [by_id[image] for image in gallery],
        "places_of": places_of,
        "scores": [name for name in names if name not in display.MEASURE_TITLES],
        "measures": [name for name in names if name in display.MEASURE_TITLES],
        "curves": [(system.name, system.curves) for system in section.systems],
    }


def _attention(system: System, example: Example) -> AttentionMaps | None:
    """None also for a picture that can't be read, of which the page has a note in its place."""
    if system.draw_attention and example.path:
        with suppress(InputError):
            return system.draw_attention(example.path, example.id)
    return None
