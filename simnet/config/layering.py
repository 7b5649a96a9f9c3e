"""From typed flags to a whole config: defaults < preset < --init < config file < typed flags."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from data_tools.errors import InputError
from simnet.config.commands import RunConfig
from simnet.config.files import load_plugin, read_config, read_preset
from simnet.config.model import is_pretrained
from simnet.config.settings import (
    CommandConfig,
    Settings,
    checked,
    describe_settings,
    flag,
    with_settings,
)

Command = TypeVar("Command", bound=CommandConfig)

# The scenes have 320 training images and 30 words, which call for smaller layers.
_ON_SCENES = {"hidden_size": 128}
# Presets describe decoders that start from nothing. A vision-language model gets this instead.
_FOR_ADAPTERS = {"epochs": 1, "batch_size": 10, "learning_rate": 1e-3, "min_count": 1}


def load_plugins(kind: type[Command], typed: Mapping[str, Any]) -> type[Command]:
    """Import the plug-ins that the flags and their config file name. They may add settings."""
    flags = checked(kind, {name: typed[name] for name in ("config", "plugin") if name in typed})
    file = read_config(flags["config"], kind, _only_plugins) if flags.get("config") else {}
    for path in (*file.get("plugin", ()), *flags.get("plugin", ())):
        load_plugin(path)
    return kind.with_plugin_settings()


def given_settings(
    kind: type[CommandConfig], typed: Mapping[str, Any], upgrade: Callable[[Settings], Settings]
) -> Settings:
    """The typed flags over those of their config file, whose keys `upgrade` may rename."""
    flags = checked(kind, typed)
    for name in flags:
        if "stored" in describe_settings(kind)[name].marks:
            raise InputError(f"There is no {flag(name)}. A run records that by itself.")
    file = read_config(flags["config"], kind, upgrade) if flags.get("config") else {}
    for one, other in (("init", "from_scratch"), ("from_scratch", "init")):
        if flags.get(one):  # these are two values of one choice
            file.pop(other, None)
    given = file | flags
    if plugins := (*file.get("plugin", ()), *flags.get("plugin", ())):
        given["plugin"] = tuple(dict.fromkeys(plugins))
    return {name: value for name, value in given.items() if (name, value) != ("init", None)}


def preset_of(kind: type[CommandConfig], given: Settings) -> Settings:
    if not (issubclass(kind, RunConfig) and kind.TAKES_PRESET):
        return {}
    if is_pretrained(given.get("decoder", "")):
        return dict(_FOR_ADAPTERS)
    preset = read_preset(given.get("preset", kind.preset), kind)
    if given.get("features") or not _has_data(given):
        preset.pop("encoder", None)  # it didn't make those features, and the scenes have theirs
    if given.get("text") and "preset" not in given:
        preset.pop("encoder", None)  # text needs an encoder that can read it
    return preset


def layer(kind: type[Command], given: Settings, inherited: Settings | None = None) -> Command:
    """`inherited` has what --init passes on, and the folder in which that model was found."""
    inherited = inherited or {}
    preset = preset_of(kind, {"decoder": inherited.get("decoder", "")} | given)
    if issubclass(kind, RunConfig) and kind.TAKES_PRESET and not _has_data(inherited | given):
        # The default preset's sizes are only defaults, where another's were asked for.
        is_default = given.get("preset", kind.preset) == kind.preset
        preset = preset | _ON_SCENES if is_default else _ON_SCENES | preset
    settings = preset | inherited | given
    if "init" in inherited:
        settings["init"] = inherited["init"]
    return replace(with_settings(kind(), settings), given=given)


def _only_plugins(keys: Settings) -> Settings:
    return {"plugin": keys.get("plugin", ())}


def _has_data(settings: Settings) -> bool:
    """Without any, the built-in scenes are used."""
    return bool(settings.get("data") or settings.get("text"))
