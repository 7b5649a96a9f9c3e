"""A ViT's folder for other people: what loading needs, and no path or other record."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from data_tools.io.storage import atomic_write, write_json
from data_tools.io.text_files import read_json
from simnet.encoders.catalog import ViTConfig
from simnet.encoders.processors import IMAGE_PROCESSOR_FILE, SquashAndCrop
from simnet.encoders.vit_configs import CONFIG_FILE, find_encoder, locate_vit
from simnet.encoders.weights import HUB_FILE, read_checkpoint

_NEEDED = {"model_type", "architectures", "mlp_ratio", "use_swiglu_ffn"}
_NEEDED |= {each.name for each in fields(ViTConfig)}


def copy_encoder(name: str, weights: Path | None, to_folder: Path) -> None:
    """Make `to_folder` the name of an image encoder with the same fingerprint."""
    checkpoint = read_checkpoint(name, weights)
    copy_encoder_settings(checkpoint.spec.name, weights, to_folder)
    tensors = {key: np.ascontiguousarray(tensor) for key, tensor in checkpoint.tensors.items()}
    with atomic_write(to_folder / HUB_FILE) as file:
        file.write(save(tensors))


def copy_encoder_settings(name: str, weights: Path | None, to_folder: Path) -> None:
    """These are enough for an encoder whose weights were trained, and are in the model's file."""
    name, folder = locate_vit(name, weights)
    spec, config = find_encoder(name, folder), read_json(folder / CONFIG_FILE)
    kept = _needed(config)
    if config.get("vision_config"):
        kept["vision_config"] = _needed(config["vision_config"])
    write_json(to_folder / CONFIG_FILE, kept)

    side = spec.framing.shorter_side
    keeps_shape = side and not isinstance(spec.framing, SquashAndCrop)
    pictures = {
        "image_processor_type": "ViTImageProcessor",
        "size": {"shortest_edge": side} if keeps_shape else side or spec.image_size,
        "resample": int(spec.framing.resample),
        "do_center_crop": True,
        "crop_size": spec.image_size,
        "image_mean": spec.mean,
        "image_std": spec.deviation,
    }
    write_json(to_folder / IMAGE_PROCESSOR_FILE, pictures)


def _needed(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key in _NEEDED}
