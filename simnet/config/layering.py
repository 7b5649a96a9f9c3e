"""From typed flags to a whole config: defaults < preset < --init < config file < typed flags."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from simnet.config.commands import RunConfig
from simnet.config.files import load_plugin, read_config, read_preset
from simnet.config.settings import CommandConfig, Settings, checked, with_settings

Command = TypeVar("Command", bound=CommandConfig)

# The scenes have 320 training images and 30 words, which call for smaller batches and layers.
_ON_SCENES = {"hidden_size": 128, "batch_size": 32}
# Such a run must get the captions, splits and tokens that it began with.
_IN_VERSION_1: Settings = {"literal": True, "tokenizer_version": 1}


def given_settings(kind: type[CommandConfig], typed: Mapping[str, Any]) -> Settings:
    """The typed flags over those of their config file. Any plug-ins are imported."""
    flags = checked(kind, typed)
    file = read_config(flags["config"], kind) if flags.get("config") else {}
    for one, other in (("init", "from_scratch"), ("from_scratch", "init")):
        if flags.get(one):  # these are two values of one choice
            file.pop(other, None)
    given = file | flags
    if plugins := (*file.get("plugin", ()), *flags.get("plugin", ())):
        given["plugin"] = tuple(dict.fromkeys(plugins))
    for path in plugins:
        load_plugin(path)
    return {name: value for name, value in given.items() if (name, value) != ("init", None)}


def layer(
    kind: type[Command],
    given: Settings,
    inherit: Callable[[Settings], Settings] = lambda settings: {},
    version: int | None = None,
) -> Command:
    """`inherit` gives what --init passes on. `version` is that of a run that is already there."""
    former = _IN_VERSION_1 if version == 1 else {}
    config, settings = kind(), former | given
    if isinstance(config, RunConfig) and config.TAKES_PRESET:
        preset = read_preset(name := given.get("preset", config.preset), kind, version)
        if given.get("features") or not _has_data(given):
            preset.pop("encoder", None)  # it didn't make those features, and the scenes have theirs
        inherited = inherit(preset | given)
        if not _has_data(inherited | given):
            # The default preset's sizes are only defaults, where another's were asked for.
            preset = preset | _ON_SCENES if name == config.preset else _ON_SCENES | preset
        settings = preset | inherited | former | given
        settings |= {"init": inherited["init"]} if inherited else {}  # where it was found
    return replace(with_settings(config, settings), given=given)


def _has_data(settings: Settings) -> bool:
    """Without any, the built-in scenes are used."""
    return bool(settings.get("data") or settings.get("text"))
