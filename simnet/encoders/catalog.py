"""The encoders on offer, one row each. Nothing here imports JAX."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from data_tools.registry import Registry

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_DEVIATION = (0.229, 0.224, 0.225)
_HALVES = (0.5, 0.5, 0.5)


@dataclass(frozen=True)
class EncoderSpec:
    name: str
    network: str | Callable[[np.ndarray], Any]
    """A built-in class, as `module:name`, or a user's function from pixels to features."""
    image_size: int
    feature_width: int
    fingerprint: str
    """Of the tensors at `revision`, or the version that a user gave their function."""
    repo: str = ""
    """The Hugging Face repository whose `model.safetensors` holds the weights."""
    revision: str = ""
    unused: tuple[str, ...] = ()
    """How the names of that file's other tensors begin: classifiers, a text encoder."""
    mean: tuple[float, float, float] = _HALVES
    deviation: tuple[float, float, float] = _HALVES
    region_image_size: int = 0
    region_grid: int = 0
    """Regions form a square with this many on a side, and are listed row by row."""
    region_width: int = 0

    def size_for(self, *, regions: bool) -> int:
        return self.region_image_size if regions else self.image_size

    def shape_for(self, *, regions: bool) -> tuple[int, ...]:
        """Of one image's features."""
        return (self.region_grid**2, self.region_width) if regions else (self.feature_width,)


_ROWS = (
    EncoderSpec(
        name="vgg16",
        network="simnet.encoders.vgg:VGG16",
        repo="timm/vgg16.tv_in1k",
        revision="b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
        fingerprint="dbb41ce571c096fc",
        unused=("head.fc.",),
        image_size=224,
        mean=_IMAGENET_MEAN,
        deviation=_IMAGENET_DEVIATION,
        feature_width=4096,
        region_image_size=448,  # as in the stacked-attention paper
        region_grid=14,
        region_width=512,
    ),
    EncoderSpec(
        name="inception-v3",
        network="simnet.encoders.inception:InceptionV3",
        repo="timm/inception_v3.tv_in1k",
        revision="393d84cc85c467d8fbc0dc81a65c04e87a32572c",
        fingerprint="159e9754337870a3",
        unused=("fc.", "AuxLogits."),
        image_size=299,
        feature_width=2048,
        region_image_size=299,
        region_grid=8,
        region_width=2048,
    ),
    EncoderSpec(
        name="resnet50",
        network="simnet.encoders.resnet:ResNet50",
        repo="timm/resnet50.a1_in1k",
        revision="767268603ca0cb0bfe326fa87277f19c419566ef",
        fingerprint="9a99d615bfe58726",
        unused=("fc.",),
        image_size=224,
        mean=_IMAGENET_MEAN,
        deviation=_IMAGENET_DEVIATION,
        feature_width=2048,
        region_image_size=224,
        region_grid=7,
        region_width=2048,
    ),
    EncoderSpec(
        name="siglip",
        network="simnet.encoders.siglip:SigLIP",
        repo="google/siglip-base-patch16-224",
        revision="7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
        fingerprint="11b5a3ebb0d341ad",
        unused=("text_model.", "logit_scale", "logit_bias"),
        image_size=224,
        feature_width=768,
        region_image_size=224,
        region_grid=14,
        region_width=768,
    ),
)
ENCODERS = Registry("encoder", {row.name: row for row in _ROWS})
