"""InceptionV3 (Szegedy et al., 2016), without its two classifiers.

A block's branches read the same maps, and their outputs are joined along the channels.
"""

import jax.numpy as jnp
from flax import nnx

from simnet.encoders.catalog import EncoderSpec
from simnet.encoders.layers import (
    Conv,
    FrozenBatchNorm,
    Maps,
    Network,
    Regions,
    as_regions,
    max_pool,
    mean_pool,
)


class InceptionV3(Network):
    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__(spec)
        self.Conv2d_1a_3x3 = _halving(3, 32)
        self.Conv2d_2a_3x3 = Unit(32, 32, 3, padded=False)
        self.Conv2d_2b_3x3 = Unit(32, 64, 3)
        self.Conv2d_3b_1x1 = Unit(64, 80)
        self.Conv2d_4a_3x3 = Unit(80, 192, 3, padded=False)
        self.Mixed_5b = Block35(192, pooled=32)
        self.Mixed_5c = Block35(256, pooled=64)
        self.Mixed_5d = Block35(288, pooled=64)
        self.Mixed_6a = From35To17()
        self.Mixed_6b = Block17(width=128)
        self.Mixed_6c = Block17(width=160)
        self.Mixed_6d = Block17(width=160)
        self.Mixed_6e = Block17(width=192)
        self.Mixed_7a = From17To8()
        self.Mixed_7b = Block8(1280)
        self.Mixed_7c = Block8(2048)

    def trunk(self, images: Maps) -> Regions:
        maps = max_pool(self.Conv2d_2b_3x3(self.Conv2d_2a_3x3(self.Conv2d_1a_3x3(images))), 3)
        maps = max_pool(self.Conv2d_4a_3x3(self.Conv2d_3b_1x1(maps)), 3)
        maps = self.Mixed_6a(self.Mixed_5d(self.Mixed_5c(self.Mixed_5b(maps))))
        maps = self.Mixed_6e(self.Mixed_6d(self.Mixed_6c(self.Mixed_6b(maps))))
        return as_regions(self.Mixed_7c(self.Mixed_7b(self.Mixed_7a(maps))))


class Unit(nnx.Module):
    """Convolution, batch normalisation and ReLU."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int | tuple[int, int] = 1,
        *,
        stride: int = 1,
        padded: bool = True,
    ) -> None:
        self.conv = Conv(inputs, outputs, kernel, stride=stride, padded=padded)
        self.bn = FrozenBatchNorm(outputs, epsilon=1e-3)

    def __call__(self, maps: Maps) -> Maps:
        return nnx.relu(self.bn(self.conv(maps)))


class AveragingUnit(Unit):
    """A 3 x 3 mean, then a 1 x 1 unit."""

    def __call__(self, maps: Maps) -> Maps:
        # The mean commutes with a 1 x 1 convolution, after which there are far fewer channels.
        return nnx.relu(self.bn(mean_pool(self.conv(maps), 3, 1, "SAME")))


class Block35(nnx.Module):
    def __init__(self, inputs: int, pooled: int) -> None:
        self.branch1x1 = Unit(inputs, 64)
        self.branch5x5_1 = Unit(inputs, 48)
        self.branch5x5_2 = Unit(48, 64, 5)
        self.branch3x3dbl_1 = Unit(inputs, 64)
        self.branch3x3dbl_2 = Unit(64, 96, 3)
        self.branch3x3dbl_3 = Unit(96, 96, 3)
        self.branch_pool = AveragingUnit(inputs, pooled)

    def __call__(self, maps: Maps) -> Maps:
        return _join(
            self.branch1x1(maps),
            self.branch5x5_2(self.branch5x5_1(maps)),
            self.branch3x3dbl_3(self.branch3x3dbl_2(self.branch3x3dbl_1(maps))),
            self.branch_pool(maps),
        )


class From35To17(nnx.Module):
    def __init__(self) -> None:
        self.branch3x3 = _halving(288, 384)
        self.branch3x3dbl_1 = Unit(288, 64)
        self.branch3x3dbl_2 = Unit(64, 96, 3)
        self.branch3x3dbl_3 = _halving(96, 96)

    def __call__(self, maps: Maps) -> Maps:
        deep = self.branch3x3dbl_3(self.branch3x3dbl_2(self.branch3x3dbl_1(maps)))
        return _join(self.branch3x3(maps), deep, max_pool(maps, 3))


class Block17(nnx.Module):
    def __init__(self, width: int) -> None:
        self.branch1x1 = Unit(768, 192)
        self.branch7x7_1 = Unit(768, width)
        self.branch7x7_2 = Unit(width, width, (1, 7))
        self.branch7x7_3 = Unit(width, 192, (7, 1))
        self.branch7x7dbl_1 = Unit(768, width)
        self.branch7x7dbl_2 = Unit(width, width, (7, 1))
        self.branch7x7dbl_3 = Unit(width, width, (1, 7))
        self.branch7x7dbl_4 = Unit(width, width, (7, 1))
        self.branch7x7dbl_5 = Unit(width, 192, (1, 7))
        self.branch_pool = AveragingUnit(768, 192)

    def __call__(self, maps: Maps) -> Maps:
        deep = self.branch7x7dbl_3(self.branch7x7dbl_2(self.branch7x7dbl_1(maps)))
        return _join(
            self.branch1x1(maps),
            self.branch7x7_3(self.branch7x7_2(self.branch7x7_1(maps))),
            self.branch7x7dbl_5(self.branch7x7dbl_4(deep)),
            self.branch_pool(maps),
        )


class From17To8(nnx.Module):
    def __init__(self) -> None:
        self.branch3x3_1 = Unit(768, 192)
        self.branch3x3_2 = _halving(192, 320)
        self.branch7x7x3_1 = Unit(768, 192)
        self.branch7x7x3_2 = Unit(192, 192, (1, 7))
        self.branch7x7x3_3 = Unit(192, 192, (7, 1))
        self.branch7x7x3_4 = _halving(192, 192)

    def __call__(self, maps: Maps) -> Maps:
        shallow = self.branch3x3_2(self.branch3x3_1(maps))
        deep = self.branch7x7x3_3(self.branch7x7x3_2(self.branch7x7x3_1(maps)))
        return _join(shallow, self.branch7x7x3_4(deep), max_pool(maps, 3))


class Block8(nnx.Module):
    def __init__(self, inputs: int) -> None:
        self.branch1x1 = Unit(inputs, 320)
        self.branch3x3_1 = Unit(inputs, 384)
        self.branch3x3_2a = Unit(384, 384, (1, 3))
        self.branch3x3_2b = Unit(384, 384, (3, 1))
        self.branch3x3dbl_1 = Unit(inputs, 448)
        self.branch3x3dbl_2 = Unit(448, 384, 3)
        self.branch3x3dbl_3a = Unit(384, 384, (1, 3))
        self.branch3x3dbl_3b = Unit(384, 384, (3, 1))
        self.branch_pool = AveragingUnit(inputs, 192)

    def __call__(self, maps: Maps) -> Maps:
        shallow = self.branch3x3_1(maps)
        deep = self.branch3x3dbl_2(self.branch3x3dbl_1(maps))
        return _join(
            self.branch1x1(maps),
            self.branch3x3_2a(shallow),
            self.branch3x3_2b(shallow),
            self.branch3x3dbl_3a(deep),
            self.branch3x3dbl_3b(deep),
            self.branch_pool(maps),
        )


def _halving(inputs: int, outputs: int) -> Unit:
    return Unit(inputs, outputs, 3, stride=2, padded=False)


def _join(*branches: Maps) -> Maps:
    return jnp.concatenate(branches, axis=-1)
