"""From typed flags to a whole config: defaults < preset < --init < flags."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from data_tools.errors import InputError
from simnet.config.commands import PRETRAIN_OUT, FinetuneConfig, RunConfig
from simnet.config.presets import PRESETS
from simnet.config.settings import settings_of, with_settings
from simnet.encoders.catalog import ENCODERS
from simnet.saved.decoders import CAPTIONER, PRETRAINED, DecoderDescription
from simnet.saved.models import DESCRIPTION_FILE, locate, read_description
from simnet.saved.runs import RUN_FILE, read_run, recorded_settings

Config = TypeVar("Config", bound=RunConfig)

_DATA_SETTINGS: dict[str, type] = {
    **dict.fromkeys(("data", "images", "features", "encoder_weights"), Path),
    **dict.fromkeys(("encoding", "image_column", "caption_column"), str),
    "split_seed": int,
    "skip_damaged": bool,
}
# The scenes have 320 training images and 30 words, which call for smaller batches and layers.
_ON_SCENES = {"hidden_size": 128, "batch_size": 32}


def resolve(kind: type[Config], typed: Mapping[str, Any]) -> Config:
    """`typed` has the settings that the user gave, by their flags' names."""
    defaults = kind()
    preset = PRESETS.get(typed.get("preset", defaults.preset))
    if preset is None:
        raise InputError(f"--preset must be one of {', '.join(PRESETS)}.")
    settings = {name: value for name, value in preset.items() if name in settings_of(defaults)}
    if typed.get("features") or not typed.get("data"):
        settings.pop("encoder", None)  # it didn't make those features, and the scenes have theirs

    typed = {name: value for name, value in typed.items() if (name, value) != ("init", None)}
    if isinstance(defaults, FinetuneConfig) and (init := _starting_point(settings | typed)):
        settings |= _inherited(init, typed) | {"init": init, "from_scratch": False}
        typed.pop("init", None)
    settings |= typed
    return with_settings(defaults, settings if settings.get("data") else _ON_SCENES | settings)


def recorded_data(folder: Path, data: Path | None) -> dict[str, Any]:
    """A run's settings for data and features, less those that don't hold for other `data`."""
    recorded = recorded_settings(folder)
    found = {name: recorded[name] for name in _DATA_SETTINGS if recorded.get(name) is not None}
    for name, value in found.items():
        kind = _DATA_SETTINGS[name]
        if type(value) is not (str if kind is Path else kind) or "\0" in str(value):
            raise InputError(f'{folder / RUN_FILE} is damaged, in "{name}".')
        found[name] = kind(value)
    if data is None or ("data" in found and data.expanduser().resolve() == found["data"].resolve()):
        return found
    return {name: value for name, value in found.items() if name == "encoder_weights"}


def _starting_point(settings: Mapping[str, Any]) -> Path | None:
    if settings.get("init"):
        return locate(settings["init"])
    if settings.get("from_scratch"):
        return None
    if not (PRETRAIN_OUT / DESCRIPTION_FILE).exists():
        raise InputError(
            f"There is no pretrained decoder in {PRETRAIN_OUT}. Run pretrain first, name its --out "
            "with --init, or add --from-scratch."
        )
    return PRETRAIN_OUT


def _inherited(init: Path, typed: Mapping[str, Any]) -> dict[str, Any]:
    description = DecoderDescription.read(init, PRETRAINED, CAPTIONER)
    encoder = description.encoder.name
    settings = settings_of(description.model) | settings_of(description.text)
    document = read_description(init, PRETRAINED, CAPTIONER)
    if document["kind"] == CAPTIONER and not typed.get("preset"):
        settings |= settings_of(description.decoding)
        if document.get("memory") in ("learned", "cos", "distilled"):
            settings["memory"] = document["memory"]  # its search was tuned for one
    settings |= recorded_data(init, typed.get("data"))
    settings["encoder"] = encoder if encoder in ENCODERS else None
    if typed.get("train_encoder") or (typed.get("images") and not typed.get("features")):
        settings.pop("features", None)
    if (init / RUN_FILE).exists():
        settings["freeze_embedding"] = bool(read_run(init)["settings"].get("freeze_embedding"))
    return settings
