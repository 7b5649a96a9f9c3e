"""Vision Transformers as `transformers` saves them: their sizes and their tensors' names."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from data_tools.errors import InputError, check_range
from data_tools.io.text_files import read_json
from simnet.encoders.catalog import (
    ENCODERS,
    SIGLIP_BASE,
    TOWER_NETWORK,
    VIT_NETWORK,
    EncoderSpec,
    ViTConfig,
)
from simnet.encoders.hub import is_hub_name, snapshot, split_name
from simnet.encoders.processors import (
    PROCESSOR_FILE,
    PROCESSOR_FILES,
    processor_file,
    read_pictures,
)

CONFIG_FILE = "config.json"
FIRST_FRAMING = "#framing-1"
"""After a ViT's name, it asks for pictures framed as for the models of SimNet 0.1."""
ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "quick_gelu", "relu", "swiglu")
VISION_LANGUAGE_TYPES = ("idefics3", "smolvlm")
"""SmolVLM's architecture, whose vision tower is a SigLIP without a head."""

# A config leaves out what equals the defaults of `transformers`.
_CLIP = ViTConfig("clip", patch_size=32, hidden_act="quick_gelu", layer_norm_eps=1e-5)
_TOWER = replace(SIGLIP_BASE, hidden_size=1152, num_attention_heads=16, patch_size=32)
_BY_MODEL_TYPE = {
    "siglip": SIGLIP_BASE,
    "siglip_vision_model": SIGLIP_BASE,
    "clip": _CLIP,
    "clip_vision_model": _CLIP,
    "dinov2": ViTConfig("dinov2", patch_size=14),
    "vit": ViTConfig("vit", layer_norm_eps=1e-12),
    **dict.fromkeys(VISION_LANGUAGE_TYPES, _TOWER),
}
_MAX_SIZE, _MAX_LAYERS = 2**16, 256

# SigLIP and CLIP name their tensors alike, and the others' names are changed to theirs.
_RENAMED = {
    r"^(model\.vision_model|vision_model|vit|dinov2)\.": "",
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
_UNUSED = re.compile(
    r"^(text_|logit_|(classifier|pooler|model|lm_head)\.)|(mask_token|position_ids)$"
)


def is_vit_name(name: str) -> bool:
    """Whether it is a hub id or a folder's path, which no registered name can be."""
    return "/" in name or "\\" in name


def is_known(name: str | None) -> bool:
    return name is not None and (name in ENCODERS or is_vit_name(name))


def canonical_name(name: str) -> str:
    """A built-in encoder's hub id stands for that encoder."""
    for spec in ENCODERS.values():
        if spec.repo and name in (spec.repo, f"{spec.repo}@{spec.revision}"):
            return spec.name
    return name


def plain_name(name: str) -> str:
    """Without a revision or a framing. Fingerprints tell encoders of one plain name apart."""
    name = name.removesuffix(FIRST_FRAMING)
    return canonical_name(split_name(name)[0]) if is_hub_name(name) else name


def find_encoder(name: str, weights: Path | None = None) -> EncoderSpec:
    """A registered encoder, or a hub id's or folder's ViT. Files beside `weights` come first.

    A ViT from the hub is named OWNER/NAME@COMMIT, so that whatever records it can find it again.
    """
    name = canonical_name(name)
    if name in ENCODERS:
        return ENCODERS[name]
    if not is_vit_name(name):
        raise InputError(
            f"There is no encoder called {name[:40]!r}. The known ones are "
            f"{', '.join(ENCODERS)}. You can also give a ViT's hub id or folder. If a plug-in "
            "registers it, name that file with --plugin."
        )
    name, folder = locate_vit(name, weights)
    source = name.removesuffix(FIRST_FRAMING)
    repo, revision = split_name(source) if is_hub_name(source) else ("", "")
    return replace(_read_folder(name, folder), repo=repo, revision=revision)


def locate_vit(name: str, weights: Path | None) -> tuple[str, Path]:
    """Its full name, and the folder with its settings."""
    source = name.removesuffix(FIRST_FRAMING)
    copies = [weights.expanduser(), weights.expanduser().parent] if weights else []
    if not is_hub_name(source):
        copies.append(Path(source))
    for folder in copies:
        if (folder / CONFIG_FILE).is_file():
            return name, folder
    if not is_hub_name(source):
        raise InputError(
            f"The encoder {source} is no folder with a {CONFIG_FILE}. Check the path. If a model's "
            "encoder has moved, name its new folder with --encoder-weights."
        )
    remedy = "A copy of the model's folder can be given as --encoder-weights."
    folder = snapshot(source, [CONFIG_FILE], remedy, one_of=PROCESSOR_FILES)
    return f"{split_name(source)[0]}@{folder.name}{name.removeprefix(source)}", folder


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


def _read_folder(name: str, folder: Path) -> EncoderSpec:
    with naming_bad_settings(folder / CONFIG_FILE):
        vit = _read_sizes(folder / CONFIG_FILE)
        joined = _patches_in_region(folder / CONFIG_FILE, vit)
    with naming_bad_settings(folder / PROCESSOR_FILE):
        path = processor_file(folder)
    with naming_bad_settings(path):
        size, framing, mean, deviation = read_pictures(
            path, vit.family, name.endswith(FIRST_FRAMING)
        )
        check_range(f"{path}: the pictures' size", size, vit.patch_size, 4096)
        if size != vit.image_size and vit.family != "dinov2":
            raise ValueError(f"pictures are {size} wide, and {CONFIG_FILE} says {vit.image_size}")
    return EncoderSpec(
        name=name,
        network=TOWER_NETWORK if joined else VIT_NETWORK,
        fingerprint="",
        image_size=size,
        mean=mean,
        deviation=deviation,
        framing=framing,
        feature_width=vit.projection_dim or vit.hidden_size,
        region_image_size=size,
        region_grid=size // vit.patch_size // (joined or 1),
        region_width=vit.hidden_size * (joined or 1) ** 2,
        vit=vit,
        scales_to_grid=bool(joined),
    )


def _patches_in_region(path: Path, vit: ViTConfig) -> int:
    """0 unless it is the tower of a vision-language model."""
    if (document := read_json(path))["model_type"] not in VISION_LANGUAGE_TYPES:
        return 0
    if (
        side := int(document.get("scale_factor", 2))
    ) < 1 or vit.image_size // vit.patch_size % side:
        raise ValueError("scale_factor doesn't divide the patches on a side")
    return side


@contextmanager
def naming_bad_settings(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} has a setting that can't be used ({error!r}).") from error


def _read_sizes(path: Path) -> ViTConfig:
    document = read_json(path)
    if (kind := document.get("model_type")) not in _BY_MODEL_TYPE:
        raise InputError(
            f"{path} describes a model of the type {str(kind)[:40]!r}. The known types are "
            f"{', '.join(_BY_MODEL_TYPE)}. SigLIP 2 has the type siglip, except for its NaFlex "
            "models. A --plugin can register any other encoder."
        )
    given = document.get("vision_config") or document
    vit = _with_sizes(_BY_MODEL_TYPE[kind], given)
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
    sizes = {
        name: type(value)(given[name])
        for name, value in asdict(default).items()
        if name in given and name not in ("family", "projection_dim")
    }
    return replace(default, **sizes)
