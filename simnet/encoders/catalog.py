"""The encoders on offer, one row each. Nothing here imports JAX."""

from dataclasses import dataclass

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_DEVIATION = (0.229, 0.224, 0.225)
_HALVES = (0.5, 0.5, 0.5)


@dataclass(frozen=True)
class EncoderSpec:
    name: str
    repo: str
    """The Hugging Face repository whose `model.safetensors` holds the weights."""
    unused: tuple[str, ...]
    """How the names of that file's other tensors begin: classifiers, a text tower."""
    image_size: int
    mean: tuple[float, float, float]
    deviation: tuple[float, float, float]
    feature_width: int
    region_image_size: int
    region_grid: int
    """Regions form a square with this many on a side, and are listed row by row."""
    region_width: int

    def size_for(self, *, regions: bool) -> int:
        return self.region_image_size if regions else self.image_size

    def shape_for(self, *, regions: bool) -> tuple[int, ...]:
        """Of one image's features."""
        return (self.region_grid**2, self.region_width) if regions else (self.feature_width,)


_ROWS = (
    EncoderSpec(
        name="vgg16",
        repo="timm/vgg16.tv_in1k",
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
        repo="timm/inception_v3.tv_in1k",
        unused=("fc.", "AuxLogits."),
        image_size=299,
        mean=_HALVES,
        deviation=_HALVES,
        feature_width=2048,
        region_image_size=299,
        region_grid=8,
        region_width=2048,
    ),
    EncoderSpec(
        name="resnet50",
        repo="timm/resnet50.a1_in1k",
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
        repo="google/siglip-base-patch16-224",
        unused=("text_model.", "logit_scale", "logit_bias"),
        image_size=224,
        mean=_HALVES,
        deviation=_HALVES,
        feature_width=768,
        region_image_size=224,
        region_grid=14,
        region_width=768,
    ),
)
ENCODERS: dict[str, EncoderSpec] = {row.name: row for row in _ROWS}
