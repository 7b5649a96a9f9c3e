"""The encoder `histogram`: the share of an image's pixels in each of 64 ranges of colour.

simnet finetune --plugin docs/examples/colour_histogram.py --encoder histogram --from-scratch
"""

import numpy as np

from simnet.extend import register_encoder


@register_encoder("histogram", image_size=32, width=64)
def histogram(images):
    ranges = (images // 64 @ [16, 4, 1]).reshape(len(images), -1)
    return np.stack([np.bincount(row, minlength=64) / len(row) for row in ranges])
