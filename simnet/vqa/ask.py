"""One question about one image, and a picture of where each hop looked."""

import math
import textwrap
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw, ImageFont

from data_tools.errors import InputError
from data_tools.io.images import load_image
from data_tools.io.storage import check_output, write_output
from simnet.vqa.answerer import Answer
from simnet.vqa.config import AskConfig
from simnet.vqa.evaluate import open_answerer


def run(config: AskConfig) -> Answer:
    if config.image == Path():
        raise InputError("Name an image, and then ask a question in quotes.")
    answerer, image = open_answerer(config), config.image.expanduser()
    picture = config.picture and config.picture.expanduser()
    if picture and not answerer.description.model.hops:
        raise InputError(f"The model in {config.model} has no hops to draw. Leave --picture out.")
    if picture and picture.exists() and image.exists() and picture.samefile(image):
        raise InputError(f"--picture {picture} would replace the image. Choose another name.")
    if picture:
        check_output(picture, "--picture")
    answer = answerer.ask(image, config.question)
    if picture:
        title = f"{config.question}  {answer.text} ({answer.probabilities[answer.text]:.0%})"
        save_picture(
            draw_attention(
                load_image(image, PANEL_SIZE, answerer.framing(PANEL_SIZE)), answer.attention, title
            ),
            picture,
        )
    return answer


PANEL_SIZE = 336

_MARGIN = 12
_FONT_SIZE = 18
_LINE_HEIGHT = 26
_DIMMEST = 0.15  # ignored regions stay visible enough to find one's way
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}

Square = UInt8[np.ndarray, "size size 3"]


def draw_attention(
    pixels: Square, attention: Float[np.ndarray, "hops regions"], title: str
) -> Image.Image:
    """`pixels` is the square that the encoder saw, whose regions are listed row by row."""
    panels = {"Image": pixels}
    for number, weights in enumerate(attention, start=1):
        # Each hop has its own scale, so its label says how sharp it is.
        panels[f"Hop {number}, peak {weights.max():.1%}"] = _spotlight(pixels, weights)
    pitch = len(pixels) + _MARGIN
    width = _MARGIN + pitch * len(panels)
    lines = textwrap.wrap(title, int(1.7 * width / _FONT_SIZE), max_lines=3, placeholder=" ...")
    top = _MARGIN + _LINE_HEIGHT * len(lines)

    picture = Image.new("RGB", (width, top + pitch + _LINE_HEIGHT), "white")
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(_FONT_SIZE)
    for number, line in enumerate(lines):
        pen.text((_MARGIN, _MARGIN // 2 + number * _LINE_HEIGHT), line, "black", font)
    for number, (label, panel) in enumerate(panels.items()):
        left = _MARGIN + number * pitch
        picture.paste(Image.fromarray(panel), (left, top))
        pen.text((left, top + pitch - _MARGIN // 2), label, "black", font)
    return picture


def save_picture(picture: Image.Image, path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"{path}: a picture's name must end in .png or .jpg.")
    with write_output(path, "--picture") as file:
        picture.save(file, _FORMATS[path.suffix.lower()])


def _spotlight(pixels: Square, weights: Float[np.ndarray, " regions"]) -> Square:
    side = math.isqrt(len(weights))
    grid = Image.fromarray((weights / weights.max()).reshape(side, side).astype(np.float32))
    light = np.asarray(grid.resize(pixels.shape[:2], Image.Resampling.BILINEAR))
    return np.rint(pixels * (_DIMMEST + (1 - _DIMMEST) * light[:, :, None])).astype(np.uint8)
