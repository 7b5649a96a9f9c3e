"""Vision Transformers as `transformers` saves them: their sizes, pictures and tensors' names."""

import math
import re
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from PIL import Image

from data_tools.errors import InputError, check_range
from data_tools.io.images import Framing
from data_tools.io.text_files import read_json
from simnet.encoders.catalog import (
    ENCODERS,
    SIGLIP_BASE,
    VIT_NETWORK,
    EncoderSpec,
    ViTConfig,
)
from simnet.encoders.hub import download

CONFIG_FILE, PICTURES_FILE = "config.json", "preprocessor_config.json"
ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "quick_gelu", "relu", "swiglu")

# A config leaves out what equals the defaults of `transformers`.
_CLIP = ViTConfig("clip", patch_size=32, hidden_act="quick_gelu", layer_norm_eps=1e-5)
_BY_MODEL_TYPE = {
    "siglip": SIGLIP_BASE,
    "siglip_vision_model": SIGLIP_BASE,
    "clip": _CLIP,
    "clip_vision_model": _CLIP,
    "dinov2": ViTConfig("dinov2", patch_size=14),
    "vit": ViTConfig("vit", layer_norm_eps=1e-12),
}
_SQUASHED = {"size": 224, "resample": 3, "image_mean": 0.5, "image_std": 0.5}
_CROPPED = _SQUASHED | {
    "do_center_crop": True,
    "crop_size": 224,
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
_PICTURES: dict[str, dict[str, Any]] = {
    "siglip": _SQUASHED,
    "vit": _SQUASHED | {"resample": 2},
    "clip": _CROPPED,
    "dinov2": _CROPPED,
}
_MAX_SIZE, _MAX_LAYERS = 2**16, 256

# SigLIP and CLIP name their tensors alike, and the others' names are changed to theirs.
_RENAMED = {
    r"^(vision_model|vit|dinov2)\.": "",
    r"cls_token": "class_embedding",
    r"position_embeddings": "position_embedding.weight",
    r"patch_embeddings\.projection": "patch_embedding",
    r"^encoder\.layer\.": "encoder.layers.",
    r"attention\.attention\.([qkv])(uery|ey|alue)": r"self_attn.\1_proj",
    r"attention\.output\.dense": "self_attn.out_proj",
    r"intermediate\.dense|mlp\.weights_in": "mlp.fc1",
    r"output\.dense|mlp\.weights_out": "mlp.fc2",
    r"\.(layernorm_before|norm1)\.": ".layer_norm1.",
    r"\.(layernorm_after|norm2)\.": ".layer_norm2.",
    r"\.lambda1$": "",
    r"^layernorm": "post_layernorm",
}
_UNUSED = re.compile(r"^(text_|logit_|classifier\.|pooler\.)|(mask_token|position_ids)$")


def is_vit_name(name: str) -> bool:
    """Whether it is a hub id or a folder's path, which no registered name can be."""
    return "/" in name or "\\" in name


def is_known(name: str | None) -> bool:
    return name is not None and (name in ENCODERS or is_vit_name(name))


def canonical_name(name: str) -> str:
    """A built-in encoder's hub id stands for that encoder."""
    return next((spec.name for spec in ENCODERS.values() if spec.repo == name), name)


def find_encoder(name: str, weights: Path | None = None) -> EncoderSpec:
    """A registered encoder, or a hub id's or folder's ViT. Files beside `weights` come first."""
    if not is_vit_name(name := canonical_name(name)):
        if name not in ENCODERS:
            raise InputError(
                f"There is no encoder called {name[:40]!r}. The known ones are "
                f"{', '.join(ENCODERS)}. You can also give a ViT's hub id or folder. If a plug-in "
                "registers it, name that file with --plugin."
            )
        return ENCODERS[name]
    is_on_hub = re.fullmatch(r"\w[\w.-]*/[\w.-]+", name, re.ASCII)
    copies = [weights.expanduser(), weights.expanduser().parent] if weights else []
    folders = (each for each in (*copies, *[Path(name)] * (not is_on_hub)) if each.is_dir())
    if folder := next((each for each in folders if (each / CONFIG_FILE).exists()), None):
        paths = (folder / file for file in (CONFIG_FILE, PICTURES_FILE))
    elif is_on_hub:
        remedy = "Check the id, or give the folder of a copy."
        paths = (download(name, file, "", remedy) for file in (CONFIG_FILE, PICTURES_FILE))
    else:
        raise InputError(
            f"The encoder {name} is no folder with a {CONFIG_FILE}. Check the path. If a model's "
            "encoder has moved, name its new folder with --encoder-weights."
        )
    try:
        vit = _read_sizes(path := next(paths))
        return _with_pictures(name, name if is_on_hub else "", vit, path := next(paths))
    except InputError:
        raise
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} has a setting that can't be used ({error!r}).") from error


def text_sizes(config: Path) -> ViTConfig | None:
    """Of a SigLIP model's text encoder, whose blocks are those of a ViT."""
    if (document := read_json(config)).get("model_type") != "siglip":
        return None
    return _with_sizes(SIGLIP_BASE, document.get("text_config") or {})


def tensor_name(stored: str, vit: ViTConfig) -> str | None:
    """Its path in `ViT`, or None for a tensor that plays no part in an image's features."""
    for pattern, replacement in _RENAMED.items():
        stored = re.sub(pattern, replacement, stored)
    if stored.startswith("visual_projection."):
        return stored if vit.projection_dim else None
    return None if _UNUSED.search(stored) else f"vision_model.{stored}"


def _read_sizes(path: Path) -> ViTConfig:
    document = read_json(path)
    if (kind := document.get("model_type")) not in _BY_MODEL_TYPE:
        raise InputError(
            f"{path} describes a model of the type {str(kind)[:40]!r}. The known types are "
            f"{', '.join(_BY_MODEL_TYPE)}. SigLIP 2 has the type siglip, except for its NaFlex "
            "models. A --plugin can register any other encoder."
        )
    vit = _with_sizes(_BY_MODEL_TYPE[kind], given := document.get("vision_config") or document)
    if kind == "clip" or "CLIPVisionModelWithProjection" in (document.get("architectures") or ()):
        vit = replace(vit, projection_dim=int(document.get("projection_dim", 512)))
    if kind == "dinov2":
        vit = replace(vit, intermediate_size=int(vit.hidden_size * given.get("mlp_ratio", 4)))
    if given.get("use_swiglu_ffn"):
        narrower = 8 * math.ceil(2 * vit.intermediate_size // 3 / 8)
        vit = replace(vit, hidden_act="swiglu", intermediate_size=narrower)
    for name in ("hidden_size", "intermediate_size", "num_attention_heads", "patch_size"):
        check_range(f"{path}: {name}", getattr(vit, name), 1, _MAX_SIZE)
    check_range(f"{path}: num_hidden_layers", vit.num_hidden_layers, 1, _MAX_LAYERS)
    if vit.hidden_size % vit.num_attention_heads:
        raise ValueError("num_attention_heads doesn't divide hidden_size")
    if vit.hidden_act not in ACTIVATIONS:
        raise InputError(
            f"{path} names the activation {vit.hidden_act[:40]!r}. "
            f"The known ones are {', '.join(ACTIVATIONS)}."
        )
    return vit


def _with_sizes(default: ViTConfig, given: dict[str, Any]) -> ViTConfig:
    names = (each.name for each in fields(default)[1:-1] if each.name in given)
    return replace(default, **{name: type(getattr(default, name))(given[name]) for name in names})


def _with_pictures(name: str, repo: str, vit: ViTConfig, path: Path) -> EncoderSpec:
    if not path.exists():
        raise InputError(
            f"{path} doesn't exist, and it says how the encoder's pictures are resized. "
            "Save the model's image processor into that folder too."
        )
    given = _PICTURES[vit.family] | {k: v for k, v in read_json(path).items() if v is not None}
    is_cropped = bool(given.get("do_center_crop"))
    size = _side(given["crop_size" if is_cropped else "size"])
    keeps_shape = isinstance(given["size"], int) or "shortest_edge" in given["size"]
    if _side(given["size"]) < size or (
        is_cropped and not keeps_shape and _side(given["size"]) > size
    ):
        raise ValueError("a crop must come from a picture that is scaled by its shorter side")
    shorter_side = _side(given["size"]) if is_cropped and keeps_shape else None
    check_range(f"{path}: the pictures' size", size, vit.patch_size, 4096)
    if size != vit.image_size and vit.family != "dinov2":
        raise ValueError(f"pictures are {size} wide, and {CONFIG_FILE} says {vit.image_size}")

    # The network divides by 255, so any other factor goes into the mean and the deviation.
    factor = 255 * given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 255
    statistics = (
        (given["image_mean"], given["image_std"]) if given.get("do_normalize", 1) else (0, 1)
    )
    mean, deviation = (_by_channel(each, factor) for each in statistics)
    if not min(deviation) > 0:
        raise ValueError("image_std must be above 0")
    return EncoderSpec(
        name=name,
        network=VIT_NETWORK,
        repo=repo,
        fingerprint="",
        image_size=size,
        mean=mean,
        deviation=deviation,
        framing=Framing(shorter_side, Image.Resampling(given["resample"])),
        feature_width=vit.projection_dim or vit.hidden_size,
        region_image_size=size,
        region_grid=size // vit.patch_size,
        region_width=vit.hidden_size,
        vit=vit,
    )


def _side(size: Any) -> int:
    sides = {each for each in size.values() if each} if isinstance(size, dict) else {size}
    if len(sides) != 1:
        raise ValueError(f"pictures must be square, not {size}")
    return int(sides.pop())


def _by_channel(values: Any, factor: float) -> tuple[float, float, float]:
    red, green, blue = values if isinstance(values, list | tuple) else [values] * 3
    return round(red / factor, 8), round(green / factor, 8), round(blue / factor, 8)
