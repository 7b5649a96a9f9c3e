"""The metric `unseen_colours`: of the colours that a caption names, the share not in its picture.

simnet evaluate --plugin docs/examples/unseen_colours.py --model checkpoints/finetune
"""

import math
import re

import numpy as np
from PIL import Image

from simnet.extend import register_text_metric

HUES = {"red": 0, "yellow": 55, "green": 120, "blue": 220}  # in degrees


def visible_colours(path):
    with Image.open(path) as picture:
        pixels = np.asarray(picture.convert("RGB").resize((64, 64)).convert("HSV")) / 255
    hue, saturation, brightness = pixels.reshape(-1, 3).T
    is_vivid = (saturation > 0.4) & (brightness > 0.2)
    visible = set()
    for colour, degrees in HUES.items():
        distance = np.abs((360 * hue - degrees + 180) % 360 - 180)
        if np.mean(is_vivid & (distance < 30)) > 0.01:
            visible.add(colour)
    return visible


@register_text_metric(
    "unseen_colours", lower_is_better=True, needs_images=True, needs_references=False
)
def unseen_colours(images):
    """Each image has a `caption`, `references`, a `path` and, with --objects, its `objects`."""
    shares = []
    for image in images:
        named = set(re.findall(r"\w+", image.caption.lower())) & HUES.keys()
        unseen = named - visible_colours(image.path)
        shares.append(len(unseen) / len(named) if named else math.nan)  # NaN is left out
    return shares
