"""One self-contained HTML page about some runs. Its pictures are embedded, and its text escaped."""

import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from data_tools.datasets import Example
from data_tools.errors import InputError
from data_tools.io.images import load_thumbnail
from simnet.decoding.generator import Caption
from simnet.encoders.catalog import EncoderSpec
from simnet.reports.attention import AttentionMaps, data_url, write_html

_THUMBNAIL_SIZE = 192
_CURVES = {"loss": "Training loss", "CIDEr": "Validation CIDEr", "val_error": "Validation error"}


@dataclass(frozen=True)
class PretrainingSection:
    name: str
    epochs: Sequence[Mapping[str, Any]]
    outputs: Sequence[str]
    true: Float[np.ndarray, "pairs outputs"]
    predicted: Float[np.ndarray, "pairs outputs"]
    clusters: Sequence[tuple[int, Sequence[Example]]]
    """The size of some clusters, and a few of their images."""
    pairs: Sequence[tuple[Example, Example, float, float, float]]
    """Two images, their cos, and the mean of their true and of their predicted ψ."""


@dataclass(frozen=True)
class CaptionerSection:
    name: str
    epochs: Sequence[Mapping[str, Any]]
    scores: Mapping[str, float]
    intervals: Mapping[str, tuple[float, float]]
    captions: Mapping[Any, str]
    per_image: Mapping[Any, Mapping[str, float]]
    seen_in_training: int | None
    written: Mapping[Any, Caption]
    encoder: EncoderSpec | None
    """That of the regions, if there is attention to draw."""


def write_page(
    path: Path,
    towers: Sequence[PretrainingSection],
    captioners: Sequence[CaptionerSection],
    gallery: Sequence[Example],
    split: str,
) -> None:
    drawing: dict[str, Any] = {"thumbnail": _thumbnail, "curves": _curves, "scatter": _scatter}
    drawing |= {"sort_keys": _sort_keys, "attention": _attention}
    shown = {"towers": towers, "captioners": captioners, "gallery": gallery, "split": split}
    write_html(path, "page.html", **drawing, **shown)


def _attention(run: CaptionerSection, example: Example) -> AttentionMaps | None:
    if run.encoder and example.path:
        with suppress(InputError):
            return AttentionMaps.draw(example.path, run.encoder, run.written[example.id].attention)
    return None


def _sort_keys(example: Example, runs: Sequence[CaptionerSection]) -> tuple[float, float]:
    """The runs' mean CIDEr, and how far they are apart."""
    scores = np.nan_to_num([run.per_image[example.id]["CIDEr"] for run in runs])
    return float(scores.mean()), float(np.ptp(scores))


def _curves(runs: Sequence[PretrainingSection | CaptionerSection]) -> str:
    shown = [key for key in _CURVES if any(key in row for run in runs for row in run.epochs)]
    figure = Figure(figsize=(9, 3), layout="constrained")
    for axes, key in zip(
        figure.subplots(1, len(shown) or 1, squeeze=False)[0], shown, strict=False
    ):
        for run in runs:
            values = np.array([row.get(key) for row in run.epochs], float)
            values *= 100 if key == "CIDEr" else 1
            axes.plot(np.arange(len(values)) + 1, values, "o-", markersize=4)
        axes.set(title=_CURVES[key], xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    for text in figure.axes[0].legend([run.name for run in runs], frameon=False).get_texts():
        text.set_parse_math(False)
    return _plot(figure)


def _scatter(tower: PretrainingSection) -> str:
    columns = min(4, len(tower.outputs))
    rows = -(-len(tower.outputs) // columns)
    figure = Figure(figsize=(2.25 * columns + 0.3, 2.25 * rows + 0.3), layout="constrained")
    for place, name in enumerate(tower.outputs):
        axes = figure.add_subplot(rows, columns, place + 1, title=name)
        axes.plot(tower.true[:, place], tower.predicted[:, place], ".", markersize=3, alpha=0.3)
        top = max(axes.get_xlim()[1], axes.get_ylim()[1])
        axes.plot([0, top], [0, top], color="black", linewidth=0.7)
    figure.supxlabel("True ψ")
    figure.supylabel("Predicted ψ")
    return _plot(figure)


def _plot(figure: Figure) -> str:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(content := io.BytesIO(), format="png", dpi=110)
    return data_url(Image.open(content), "png")


def _thumbnail(example: Example) -> str | None:
    """None for a picture that is missing or damaged: its captions are still worth showing."""
    if example.path is None:
        return None
    try:
        picture = load_thumbnail(example.path, _THUMBNAIL_SIZE)
    except InputError:
        return None
    return data_url(picture, "jpeg")
