"""A metric that needs no references: the cosine of SigLIP's vectors for an image and its caption.

It is CLIPScore (Hessel et al., 2021) with another model, and without the factor of 2.5. The model
and the precision are always the same, so that any two systems' scores can be compared.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from data_tools.datasets import Example
from data_tools.metrics.inputs import Submission
from data_tools.metrics.metric import Metric
from data_tools.metrics.registry import mean_statistics
from data_tools.metrics.significance import Statistics
from data_tools.quadruples.clustering import unit_length
from simnet import runtime
from simnet.config.features import FeatureConfig

ENCODER = "siglip"


def cosines(
    images: Float[np.ndarray, "n width"], captions: Sequence[str]
) -> Float[np.ndarray, " n"]:
    from simnet.encoders.text import TextEncoder  # it imports JAX, which other metrics don't need

    texts = TextEncoder(ENCODER, None, "float32").embed(captions)
    return np.vecdot(unit_length(images), unit_length(texts))


def _statistics(submission: Submission) -> Statistics:
    from simnet.encoders.features import load_features

    runtime.start(runtime.RuntimeConfig())
    images = submission.captioned_images
    # As test images, none of them is skipped if it is damaged.
    examples = [Example(str(each.path), n, each.path, "test", ()) for n, each in enumerate(images)]
    features = load_features(examples, FeatureConfig(), default_encoder=ENCODER)
    found = cosines(features.values, [image.caption for image in images])
    return mean_statistics("image_text", found, len(images))


IMAGE_TEXT = Metric(
    ("image_text",), _statistics, is_default=False, needs_references=False, needs_images=True
)
