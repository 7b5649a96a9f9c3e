"""Attention maps for HTML pages: the picture once, and a small heat map for each word."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float
from matplotlib import colormaps
from PIL import Image

from data_tools.io.images import load_image
from data_tools.io.storage import write_output
from simnet.encoders.catalog import EncoderSpec
from simnet.reports.html import data_url, render

_SIZE = 160
# Under the maps the picture is grey and dim, so that no part of it outshines the peak.
_BACKDROP_BRIGHTNESS = 0.65
_LEAST_OPACITY, _MOST_OPACITY = 0.15, 0.8
_SCALE_STEPS = 32


@dataclass(frozen=True)
class AttentionMaps:
    """Its pictures are data URLs."""

    picture: str
    """The square that the encoder saw."""
    backdrop: str
    """The same in grey."""
    heat_maps: Sequence[tuple[str, str]]
    """Each word, and a map to lay over the backdrop."""

    @classmethod
    def draw(
        cls,
        image: Path,
        spec: EncoderSpec,
        words: Sequence[tuple[str, Float[np.ndarray, " regions"]]],
    ) -> "AttentionMaps":
        square = Image.fromarray(load_image(image, _SIZE, spec.framing_at(_SIZE)))
        grey = square.convert("L").point(lambda value: value * _BACKDROP_BRIGHTNESS)
        heat_maps = []
        for word, weights in words:
            side = math.isqrt(len(weights))
            heat_maps.append((word, _heat_map((weights / weights.max()).reshape(side, side))))
        return cls(data_url(square, "jpeg"), data_url(grey, "jpeg"), heat_maps)

    @property
    def scale(self) -> str:
        """The colours from no weight to a word's highest."""
        return _heat_map(np.linspace(0, 1, _SCALE_STEPS)[None])


def write_attention(
    path: Path, captions: Sequence[tuple[str, str, AttentionMaps]], failures: Sequence[str] = ()
) -> None:
    """Each caption comes with its image's name and its maps. A failure names an image left out."""
    page = render("attention.html", captions=captions, failures=failures)
    with write_output(path, "--attention") as file:
        file.write(page.encode(errors="replace"))


def _heat_map(shares: Float[np.ndarray, "rows columns"]) -> str:
    shares = shares.astype(np.float64)
    colours = colormaps["inferno"](shares)
    colours[..., 3] = _LEAST_OPACITY + (_MOST_OPACITY - _LEAST_OPACITY) * shares
    return data_url(Image.fromarray(np.rint(255 * colours).astype(np.uint8)), "png")
