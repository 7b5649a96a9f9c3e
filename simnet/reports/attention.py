"""Attention maps for HTML pages: the picture once, and a small mask for each word."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from data_tools.io.images import load_image
from simnet.decoding.generator import WordAttention
from simnet.encoders.catalog import EncoderSpec
from simnet.reports.html import data_url, write_html

_SIZE = 160
_DARKEST = 0.85  # ignored regions stay visible enough to find one's way


@dataclass(frozen=True)
class AttentionMaps:
    picture: str
    """The square that the encoder saw, as a data URL."""
    masks: Sequence[tuple[str, str]]
    """Each word, and a mask that is clear where its weight is highest."""

    @classmethod
    def draw(
        cls, image: Path, spec: EncoderSpec, words: Sequence[WordAttention]
    ) -> "AttentionMaps":
        square = Image.fromarray(load_image(image, _SIZE, spec.framing_at(_SIZE)))
        return cls(data_url(square, "jpeg"), [(word, _mask(weights)) for word, weights in words])


def write_attention(path: Path, captions: Sequence[tuple[str, str, AttentionMaps]]) -> None:
    """Each caption comes with its image's name and its maps."""
    write_html(path, "attention.html", captions=captions)


def _mask(weights: np.ndarray) -> str:
    side = math.isqrt(len(weights))
    opacity = np.rint(255 * _DARKEST * (1 - weights / weights.max())).reshape(side, side)
    return data_url(Image.fromarray(np.dstack([0 * opacity, opacity]).astype(np.uint8)), "png")
