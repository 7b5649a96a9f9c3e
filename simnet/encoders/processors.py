"""How a ViT's pictures are framed and normalised, as its image processor in `transformers` does."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from data_tools.errors import InputError
from data_tools.io.images import Framing
from data_tools.io.text_files import read_json
from simnet.encoders.catalog import ViTFamily

IMAGE_PROCESSOR_FILE, PROCESSOR_FILE = "preprocessor_config.json", "processor_config.json"
PROCESSOR_FILES = IMAGE_PROCESSOR_FILE, PROCESSOR_FILE

Settings = dict[str, Any]
Channels = tuple[float, float, float]

# A saved processor may leave out any of its class's defaults.
_VIT: Settings = {
    "do_resize": True,
    "size": {"height": 224, "width": 224},
    "default_to_square": True,
    "resample": Image.Resampling.BILINEAR,
    "do_center_crop": False,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
}
_BEIT = _VIT | {"resample": Image.Resampling.BICUBIC, "crop_size": 224}
_CLIP = _BEIT | {
    "size": {"shortest_edge": 224},
    "default_to_square": False,
    "do_center_crop": True,
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
_IDEFICS = _VIT | {
    "size": {"longest_edge": 1456},
    "max_image_size": {"longest_edge": 364},
    "resample": Image.Resampling.LANCZOS,
}
_DEFAULTS = {
    "ViT": _VIT,
    "DeiT": _BEIT | {"size": {"height": 256, "width": 256}, "do_center_crop": True},
    "Beit": _BEIT,
    "Siglip": _VIT | {"resample": Image.Resampling.BICUBIC, "default_to_square": False},
    "CLIP": _CLIP,
    "Bit": _CLIP,
    "Idefics3": _IDEFICS,
    "SmolVLM": _IDEFICS,
}
_USUAL_CLASS = {"vit": "ViT", "siglip": "Siglip", "clip": "CLIP", "dinov2": "Bit"}


class Pictures(NamedTuple):
    size: int
    framing: Framing
    mean: Channels
    deviation: Channels


@dataclass(frozen=True)
class SquashAndCrop(Framing):
    """Squash the picture to a square of `shorter_side`, and cut the smaller square from that."""

    squashed: bool = True
    """It sets the fingerprint apart from that of a `Framing` with the same numbers."""

    def square(self, image: Image.Image, size: int) -> Image.Image:
        side = self.shorter_side or size
        margin = (side - size) // 2
        squashed = image.resize((side, side), self.resample)
        return squashed.crop((margin, margin, margin + size, margin + size))


@dataclass(frozen=True)
class ScaleAndSquash(Framing):
    """As SmolVLM makes its one tile: scale the picture to `longer_side`, and then squash that."""

    longer_side: int = 0

    def square(self, image: Image.Image, size: int) -> Image.Image:
        aspect, longer = image.width / image.height, self.longer_side
        shorter = int(longer / aspect if aspect >= 1 else longer * aspect)
        shorter = max(shorter + shorter % 2, 1)
        scaled = image.resize(
            (longer, shorter) if aspect >= 1 else (shorter, longer), self.resample
        )
        return scaled.resize((size, size), self.resample)


def processor_file(folder: Path) -> Path:
    """`transformers` 5 saves the image processor inside the whole processor, and prefers that."""
    whole, alone = folder / PROCESSOR_FILE, folder / IMAGE_PROCESSOR_FILE
    if whole.exists() and "image_processor" in read_json(whole):
        return whole
    if not alone.exists():
        raise InputError(
            f"{alone} doesn't exist, and it says how the encoder's pictures are resized. "
            "Save the model's image processor into that folder too."
        )
    return alone


def read_pictures(path: Path, family: ViTFamily, first_framing: bool = False) -> Pictures:
    """It raises ValueError for settings that don't give squares of one size."""
    document = read_json(path)
    saved = document["image_processor"] if path.name == PROCESSOR_FILE else document
    saved = {name: value for name, value in saved.items() if value is not None}
    if first_framing:
        settings = _as_first_read(_DEFAULTS[_USUAL_CLASS[family]] | saved)
    else:
        settings = _DEFAULTS[_class_of(saved, family, path)] | saved
    return Pictures(*_framing(settings), *_statistics(settings))


def _class_of(saved: Settings, family: ViTFamily, path: Path) -> str:
    named = saved.get("image_processor_type") or saved.get("feature_extractor_type")
    if not named:
        return _USUAL_CLASS[family]
    kind = named.replace("FeatureExtractor", "ImageProcessor").partition("ImageProcessor")[0]
    if kind not in _DEFAULTS:
        raise InputError(
            f"{path} names the image processor {named[:40]!r}. The known ones are those of "
            f"{', '.join(_DEFAULTS)}. A --plugin can register an encoder with any other."
        )
    return kind


def _as_first_read(settings: Settings) -> Settings:
    """Models of SimNet 0.1 saw pictures that were either squashed or cropped, and never both."""
    is_cropped = settings["do_center_crop"]
    size = settings["size"] if is_cropped else _side(settings["size"])
    changes = {"size": size, "default_to_square": not is_cropped}
    return settings | changes | {"do_resize": True, "use_square_size": False}


def _framing(settings: Settings) -> tuple[int, Framing]:
    if "max_image_size" in settings:
        return _framing_of_one_tile(settings)
    if not settings["do_resize"]:
        raise ValueError("do_resize must be true")
    resized, resample = settings["size"], Image.Resampling(settings["resample"])
    if isinstance(resized, dict):
        keeps_shape = bool(resized.get("shortest_edge"))
    else:
        keeps_shape = isinstance(resized, int) and not settings["default_to_square"]
    keeps_shape = keeps_shape and not settings.get("use_square_size")

    side = _side(resized)
    size = _side(settings["crop_size"]) if settings["do_center_crop"] else side
    if not size <= side <= 4 * size:
        raise ValueError("size must be 1 to 4 times crop_size")
    if keeps_shape and not settings["do_center_crop"]:
        raise ValueError("pictures must be square, so give a height and a width, or a crop")
    if keeps_shape:
        return size, Framing(side, resample)
    return size, Framing(None, resample) if side == size else SquashAndCrop(side, resample)


def _framing_of_one_tile(settings: Settings) -> tuple[int, Framing]:
    size, resample = _side(settings["max_image_size"]), Image.Resampling(settings["resample"])
    if not settings["do_resize"]:
        return size, Framing(resample=resample)
    if not 0 < (longer := int(settings["size"]["longest_edge"])) <= 4096:
        raise ValueError("size must be from 1 to 4096")
    return size, ScaleAndSquash(None, resample, longer)


def _statistics(settings: Settings) -> tuple[Channels, Channels]:
    """The network divides by 255, so any other factor goes into the mean and the deviation."""
    factor = 255 * settings["rescale_factor"] if settings["do_rescale"] else 255
    if not settings["do_normalize"]:
        settings = settings | {"image_mean": 0, "image_std": 1}
    mean = _by_channel(settings, "image_mean", factor)
    deviation = _by_channel(settings, "image_std", factor)
    if not min(deviation) > 0:
        raise ValueError("image_std must be above 0")
    return mean, deviation


def _side(size: Any) -> int:
    if isinstance(size, dict):
        size = [side for side in size.values() if side]
    sides = set(size) if isinstance(size, list) else {size}
    if len(sides) != 1:
        raise ValueError(f"pictures must be square, not {size}")
    return int(sides.pop())


def _by_channel(settings: Settings, name: str, factor: float) -> Channels:
    values = settings[name] if isinstance(settings[name], list | tuple) else [settings[name]] * 3
    if not all(isinstance(value, int | float) and math.isfinite(value) for value in values):
        raise ValueError(f"{name} must hold finite numbers")
    red, green, blue = values
    return round(red / factor, 8), round(green / factor, 8), round(blue / factor, 8)
