"""A reranker that prefers captions whose colours are in the picture:

simnet caption --plugin colour_check.py --reranker colour-check --beam-size 10 photo.jpg
"""

import numpy as np
from PIL import Image

from simnet.extend import RerankedImage, register_reranker

CHANNELS = {"red": 0, "green": 1, "blue": 2}
PENALTY = 5.0  # in units of log probability


@register_reranker("colour-check")
def colour_check(image: RerankedImage, captions: list[str]) -> list[float]:
    with Image.open(image.source) as picture:
        pixels = np.asarray(picture.convert("RGB").resize((32, 32)), float).reshape(-1, 3)
    stands_out = (pixels > 1.3 * np.median(pixels, axis=1, keepdims=True)).mean(axis=0)
    absent = {colour for colour, channel in CHANNELS.items() if stands_out[channel] < 0.01}
    return [-PENALTY * len(absent.intersection(caption.split())) for caption in captions]
