"""VGG16 (Simonyan and Zisserman, 2015), up to fc7 and its ReLU."""

import jax.numpy as jnp
from flax import nnx

from simnet.encoders.catalog import EncoderSpec
from simnet.encoders.layers import (
    Conv,
    Maps,
    Network,
    Pooled,
    Regions,
    as_regions,
    max_pool,
    mean_pool,
)

# Each stage's width, and its convolutions' numbers in the checkpoint, which counts ReLUs and pools.
_STAGES = (
    (64, ("0", "2")),
    (128, ("5", "7")),
    (256, ("10", "12", "14")),
    (512, ("17", "19", "21")),
    (512, ("24", "26", "28")),
)
# The lengths of pool5's, pool4's and pool3's means, beside fc7's 1. Lower stages vary less between
# pictures. These were chosen on Flickr8k's validation images.
_MEAN_LENGTHS = 0.9, 1.6, 1.9


class VGG16(Network):
    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__(spec)
        self.features: nnx.Dict[Conv] = nnx.Dict()
        inputs = 3
        for width, numbers in _STAGES:
            for number in numbers:
                self.features[number] = Conv(inputs, width, 3, bias=True)
                inputs = width
        self.pre_logits = nnx.Dict(
            fc1=Conv(512, 4096, 7, padded=False, bias=True), fc2=Conv(4096, 4096, 1, bias=True)
        )

    def stages(self, images: Maps) -> list[Maps]:
        """pool1 to pool5."""
        maps, pooled = images, []
        for _, numbers in _STAGES:
            for number in numbers:
                maps = nnx.relu(self.features[number](maps))
            pooled.append(maps := max_pool(maps, window=2))
        return pooled

    def trunk(self, images: Maps) -> Regions:
        return as_regions(self.stages(images)[-1])

    def pool(self, regions: Regions) -> Pooled:
        fc6 = nnx.relu(self.pre_logits["fc1"](regions.reshape(len(regions), 7, 7, -1)))
        return nnx.relu(self.pre_logits["fc2"](fc6))[:, 0, 0]


class MultilayerVGG16(VGG16):
    """fc7, and then the roots of the means of pool5, pool4 and pool3.

    fc7 has learned to ignore much that captions mention, such as colours and the ground.
    """

    def trunk(self, images: Maps) -> Regions:
        *_, third, fourth, fifth = self.stages(images)
        lower = (mean_pool(maps, n, n) for maps, n in ((fourth, 2), (third, 4)))
        return as_regions(jnp.concatenate([fifth, *lower], axis=3))

    def regions_among(self, tokens: Regions) -> Regions:
        return tokens[:, :, :512]

    def pool(self, regions: Regions) -> Pooled:
        roots = jnp.sqrt(regions.mean(axis=1, dtype=jnp.float32).clip(0) + 1e-6)
        parts = super().pool(self.regions_among(regions)), *jnp.split(roots, [512, 1024], axis=1)
        return jnp.hstack(list(map(_of_length, parts, (1, *_MEAN_LENGTHS))))


def _of_length(rows: Pooled, length: float) -> Pooled:
    rows = rows.astype(jnp.float32)
    return length * rows / jnp.sqrt(jnp.square(rows).sum(axis=1, keepdims=True) + 1e-12)
