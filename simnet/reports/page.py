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
from simnet.config.decoding import SearchConfig
from simnet.decoding.generator import Caption
from simnet.encoders.catalog import EncoderSpec
from simnet.reports.attention import AttentionMaps
from simnet.reports.comparison import Summary, cells, plot
from simnet.reports.html import data_url, thumbnail, write_html

_CURVES = {"loss": "Training loss", "val_loss": "Validation loss", "CIDEr": "Validation CIDEr"}
_MOST_POINTS = 150


@dataclass(frozen=True)
class LearningCurves:
    steps: Sequence[Mapping[str, Any]]
    epochs: Sequence[Mapping[str, Any]]

    @property
    def is_by_step(self) -> bool:
        return all("step" in row for row in self.epochs)

    def points(self, key: str, by_step: bool) -> Float[np.ndarray, "2 points"]:
        rows = self.steps if key == "loss" and by_step and self.steps else self.epochs
        older = "val_error" if key == "val_loss" else key
        found = [
            (row.get("step" if by_step else "epoch"), row.get(key, row.get(older))) for row in rows
        ]
        points = np.array([point for point in found if None not in point], float).reshape(-1, 2)
        if len(points) > _MOST_POINTS:
            points = np.array([each.mean(axis=0) for each in np.array_split(points, _MOST_POINTS)])
        return (points * [1, 100 if key == "CIDEr" else 1]).T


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
class CaptionerSection:
    name: str
    curves: LearningCurves
    scores: Mapping[str, float]
    intervals: Mapping[str, tuple[float, float]]
    captions: Mapping[Any, str]
    per_image: Mapping[Any, Mapping[str, float]]
    seen_in_training: int | None
    written: Mapping[Any, Caption]
    encoder: EncoderSpec | None
    """That of the regions, if there is attention to draw."""
    search: SearchConfig | None
    """The table's search, if the curve came from the default one."""


def write_page(
    path: Path,
    ablations: Mapping[str, Sequence[Summary]],
    towers: Sequence[PretrainingSection],
    captioners: Sequence[CaptionerSection],
    gallery: Sequence[Example],
    split: str,
) -> None:
    drawing: dict[str, Any] = {"thumbnail": thumbnail, "curves": _curves, "scatter": _scatter}
    drawing |= {"sort_keys": _sort_keys, "attention": _attention, "cells": cells}
    drawing["comparison"] = lambda summaries: _plot(plot(summaries))
    shown = {"towers": towers, "captioners": captioners, "gallery": gallery, "split": split}
    write_html(path, "page.html", **drawing, **shown, ablations=ablations)


def _attention(run: CaptionerSection, example: Example) -> AttentionMaps | None:
    if run.encoder and example.path:
        with suppress(InputError):
            return AttentionMaps.draw(example.path, run.encoder, run.written[example.id].attention)
    return None


def _sort_keys(example: Example, runs: Sequence[CaptionerSection]) -> tuple[float, float]:
    """The runs' mean CIDEr, and how far they are apart."""
    scores = np.nan_to_num([run.per_image[example.id]["CIDEr"] for run in runs])
    return float(scores.mean()), float(np.ptp(scores))


def _curves(runs: Sequence[PretrainingSection | CaptionerSection]) -> str | None:
    """By epoch only if a run recorded no steps. A model that came without its run has none."""
    runs, figure = [run for run in runs if run.curves.epochs], Figure((9, 3), layout="constrained")
    by_step = all(run.curves.is_by_step for run in runs)
    lines = {key: [run.curves.points(key, by_step) for run in runs] for key in _CURVES}
    if not (shown := [key for key in lines if any(line.size for line in lines[key])]):
        return None
    for axes, key in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
        for x, y in lines[key]:
            axes.plot(x, y, "o-" if len(x) < 40 else "-", markersize=4)
        axes.set(title=_CURVES[key], xlabel="Step" if by_step else "Epoch")
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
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
