"""A report's plots. Each is a small picture of its own, so a phone shows it at full size."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from simnet.reports.html import data_url

_CURVES = {"loss": "Training loss", "val_loss": "Validation loss", "CIDEr": "Validation CIDEr"}
_MOST_POINTS, _MOST_MARKED_POINTS = 150, 40
_CURVE_INCHES, _SCATTER_INCHES = (3.3, 2.6), (2.5, 2.5)
_CSS_DPI, _SHARPNESS = 96, 2
# Okabe and Ito's, which stay apart for the colour-blind. Later lines repeat them with dashes.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ((), (4, 2), (1, 1.5), (4, 1.5, 1, 1.5))


@dataclass(frozen=True)
class Plot:
    title: str
    url: str
    width: int
    """In CSS pixels, at which its text has its true size."""

    @classmethod
    def of(cls, title: str, figure: Figure) -> "Plot":
        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(content := io.BytesIO(), format="png", dpi=_CSS_DPI * _SHARPNESS)
        picture = Image.open(content)
        return cls(title, data_url(picture, "png"), picture.width // _SHARPNESS)


@dataclass(frozen=True)
class Line:
    """An entry of the legend, which the page writes as text beside the plots."""

    name: str
    colour: str
    dashes: tuple[float, ...]


@dataclass(frozen=True)
class LearningCurves:
    steps: Sequence[Mapping[str, Any]] = ()
    epochs: Sequence[Mapping[str, Any]] = ()
    """Empty for a model that came without its run."""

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


def plot_curves(runs: Sequence[tuple[str, LearningCurves]]) -> tuple[list[Plot], list[Line]]:
    """The plots and their legend. They are by epoch only if a run recorded no steps."""
    runs = [(name, curves) for name, curves in runs if curves.epochs]
    by_step = all(curves.is_by_step for _, curves in runs)
    legend = []
    for number, (name, _) in enumerate(runs):
        cycle, place = divmod(number, len(_COLOURS))
        legend.append(Line(name, _COLOURS[place], _DASHES[cycle % len(_DASHES)]))

    plots = []
    for key, title in _CURVES.items():
        points = [curves.points(key, by_step) for _, curves in runs]
        if not any(each.size for each in points):
            continue
        figure = Figure(_CURVE_INCHES, layout="constrained")
        axes = figure.add_subplot(title=title, xlabel="Step" if by_step else "Epoch")
        for line, (x, y) in zip(legend, points, strict=True):
            marker = "o" if len(x) < _MOST_MARKED_POINTS else ""
            axes.plot(x, y, color=line.colour, dashes=line.dashes, marker=marker, markersize=4)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        plots.append(Plot.of(title, figure))
    return plots, legend


def plot_predictions(
    name: str, true: Float[np.ndarray, " pairs"], predicted: Float[np.ndarray, " pairs"]
) -> Plot:
    figure = Figure(_SCATTER_INCHES, layout="constrained")
    axes = figure.add_subplot(title=name, xlabel="True ψ", ylabel="Predicted ψ")
    axes.plot(true, predicted, ".", markersize=3, alpha=0.3)
    top = max(axes.get_xlim()[1], axes.get_ylim()[1])
    axes.plot([0, top], [0, top], color="black", linewidth=0.7)
    return Plot.of(f"Predicted against true {name}", figure)
