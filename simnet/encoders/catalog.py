"""The encoders on offer, one row each. Nothing here imports JAX."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from PIL import Image

from data_tools.io.images import SQUASH, Framing
from data_tools.registry import Registry

TRAINED = "trained with the model"
"""In place of a fingerprint, for an encoder whose weights are in the model's own file."""

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_DEVIATION = (0.229, 0.224, 0.225)
_HALVES = (0.5, 0.5, 0.5)


ViTFamily = Literal["siglip", "clip", "dinov2", "vit"]


@dataclass(frozen=True)
class ViTConfig:
    """A Vision Transformer's sizes, under the names that its `config.json` gives them."""

    family: ViTFamily
    hidden_size: int = 768
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    image_size: int = 224
    """That of its stored position vectors."""
    patch_size: int = 16
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-6
    qkv_bias: bool = True
    projection_dim: int = 0
    """CLIP's last layer. 0: there is none."""


@dataclass(frozen=True)
class EncoderSpec:
    name: str
    network: str | Callable[[np.ndarray], Any]
    """A built-in class, as `module:name`, or a user's function from pixels to features."""
    image_size: int
    feature_width: int
    fingerprint: str
    """Of the tensors at `revision`, or a user's version of their function. Empty: any will do."""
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
    framing: Framing = SQUASH
    vit: ViTConfig | None = None
    fast: bool = False
    """A ViT then merges alike tokens."""
    scales_to_grid: bool = False
    """Fewer regions come from a smaller picture, where other encoders average them."""

    @property
    def finest_grid(self) -> int:
        """Of the regions that come with the vector, from a picture of `image_size`."""
        return self.region_grid and self.region_grid * self.image_size // self.region_image_size

    def at_grid(self, grid: int) -> "EncoderSpec":
        """The encoder as it makes that many regions on a side."""
        if not (self.scales_to_grid and self.vit and 0 < grid < self.region_grid):
            return self
        size = grid * self.vit.patch_size * self.patches_in_region
        framing = Framing(resample=self.framing.resample)
        return replace(
            self, image_size=size, region_image_size=size, region_grid=grid, framing=framing
        )

    @property
    def patches_in_region(self) -> int:
        """On a side. A vision-language model joins neighbouring patches into one token."""
        return math.isqrt(self.region_width // self.feature_width)

    def framing_at(self, size: int) -> Framing:
        """For a square of another size that shows what the encoder sees."""
        side = self.framing.shorter_side
        return replace(self.framing, shorter_side=side and round(side * size / self.image_size))

    def size_for(self, *, regions: bool) -> int:
        return self.region_image_size if regions else self.image_size

    def shape_for(self, *, regions: bool) -> tuple[int, ...]:
        """Of one image's features."""
        return (self.region_grid**2, self.region_width) if regions else (self.feature_width,)


VIT_NETWORK, TOWER_NETWORK = "simnet.encoders.vit:ViT", "simnet.encoders.vit:VisionTower"
SIGLIP_BASE = ViTConfig("siglip", hidden_act="gelu_pytorch_tanh")

_SIGLIP = EncoderSpec(
    name="siglip",
    network=VIT_NETWORK,
    repo="google/siglip-base-patch16-224",
    revision="7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    fingerprint="11b5a3ebb0d341ad",
    image_size=224,
    feature_width=768,
    region_image_size=224,
    region_grid=14,
    region_width=768,
    vit=SIGLIP_BASE,
)
VGG16 = EncoderSpec(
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
)
_ROWS = (
    VGG16,
    replace(
        VGG16,
        name="vgg16-multilayer",
        network="simnet.encoders.vgg:MultilayerVGG16",
        feature_width=5376,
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
    _SIGLIP,
    replace(
        _SIGLIP,
        name="siglip2",
        repo="google/siglip2-base-patch16-224",
        revision="75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
        fingerprint="c19941788931d01b",
        framing=Framing(resample=Image.Resampling.BILINEAR),
    ),
)
ENCODERS = Registry("encoder", {row.name: row for row in _ROWS})
