"""Nested configs as one flat mapping of settings, whose names are those of the flags.

A field's type may carry a `Needs`, and any of these marks, in `Annotated`:

- "positional": it is typed without a flag.
- "repeatable": its flag takes one value, and may be typed again.
- "stored": it is recorded with a run, and has no flag.
- "unused": it is no setting of this command.
"""

import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass, replace
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from data_tools.errors import InputError

Config = TypeVar("Config")
Settings = dict[str, Any]

_SWITCH = {"true": True, "on": True, "false": False, "off": False}
_TYPE_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
}


@dataclass(frozen=True)
class Needs:
    """A setting does nothing unless `is_met` holds for the command's settings."""

    flags: str
    is_met: Callable[[Settings], object]
    only: Collection[str] = ()
    """On a nested config: the settings that it applies to, if not all."""


@dataclass(frozen=True)
class Setting:
    hint: Any
    marks: tuple[Any, ...]
    owner: type
    """The dataclass whose field it is."""


@dataclass(frozen=True)
class CommandConfig:
    config: Path | None = None
    """A TOML file with flags as its keys, such as a run's config.toml. Typed flags override it."""
    plugin: Annotated[tuple[Path, ...], "repeatable"] = ()
    """A Python file that registers your own parts, such as a layer, an objective or a metric."""
    given: Annotated[Mapping[str, Any], "unused"] = field(default_factory=dict, compare=False)
    """The settings that were typed or are in the config file, even if they equal the defaults."""

    COMMAND: ClassVar[str] = ""
    EXAMPLE: ClassVar[str] = ""
    """--help opens with these command lines."""
    COMMON: ClassVar[tuple[str, ...]] = ()
    """The settings that --help lists first."""

    @classmethod
    def from_tables(cls, tables: Mapping[str, Settings]) -> Settings:
        """What this command takes from a config file's tables, which are named after commands."""
        return tables.get(cls.COMMAND, {})

    @classmethod
    def with_plugin_settings(cls) -> Any:
        """This class, or a subclass that also has the settings which plug-ins have added."""
        return cls


def describe_settings(kind: Any) -> dict[str, Setting]:
    found: dict[str, Setting] = {}
    for name, (hint, marks) in _fields_of(kind).items():
        if is_dataclass(hint):
            for inner, setting in describe_settings(hint).items():
                needs = (need for need in marks if not need.only or inner in need.only)
                found[inner] = replace(setting, marks=(*setting.marks, *needs))
        else:
            found[name] = Setting(hint, marks, kind)
    return found


def hints_of(kind: Any) -> dict[str, Any]:
    """The type of each setting."""
    return {name: setting.hint for name, setting in describe_settings(kind).items()}


def settings_of(config: Any) -> Settings:
    settings: Settings = {}
    for name in _fields_of(type(config)):
        value = getattr(config, name)
        settings |= settings_of(value) if is_dataclass(value) else {name: value}
    return settings


def with_settings(config: Config, settings: Mapping[str, Any]) -> Config:
    """Names that are no settings of this config are passed over."""
    changes = {}
    for name in _fields_of(type(config)):
        if is_dataclass(part := getattr(config, name)):
            changes[name] = with_settings(part, settings)
        elif name in settings:
            changes[name] = settings[name]
    return replace(config, **changes)  # type: ignore[type-var]


def unmet_needs(config: Any, names: Collection[str]) -> dict[str, str]:
    """Each of the named settings that would do nothing, with the flags that it needs."""
    settings, described = settings_of(config), describe_settings(type(config))
    return {
        name: mark.flags
        for name in names
        if settings.get(name)  # turning a thing off is never a mistake
        for mark in described[name].marks
        if isinstance(mark, Needs) and not mark.is_met(settings)
    }


def checked(kind: Any, values: Mapping[str, Any]) -> Settings:
    """Values from Python or a file, as their settings' types. Dashes count as underscores."""
    hints, settings = hints_of(kind), {}
    for written, value in values.items():
        if (name := setting_name(written)) not in hints:
            nearest = get_close_matches(name, hints, 1, 0)[0]
            raise InputError(
                f"There is no setting called {written[:80]!r}. Did you mean {nearest}?"
            )
        try:
            settings[name] = _convert(value, hints[name])
        except (msgspec.ValidationError, TypeError, OverflowError):
            expected = _type_name(hints[name])
            raise InputError(f"{name} must be {expected}, not {repr(value)[:80]}.") from None
    return settings


def from_text(kind: Any, name: str, text: str) -> Any:
    """A value as it is typed after its flag. A + joins the items of a list."""
    hint = hints_of(kind)[name]
    value = text.split("+") if get_origin(hint) is tuple else parse_word(text, hint)
    return checked(kind, {name: value})[name]


def parse_word(word: str, hint: Any) -> Any:
    """A number or a switch if `hint` takes one. Any other word stays text, for `checked`."""
    for number in {int, float} & {hint, *get_args(hint)}:
        with suppress(ValueError):
            return number(word)
    return _SWITCH.get(word.lower(), word) if hint is bool else word


def as_json(value: Any) -> Any:
    """A setting as it is recorded. Paths become absolute, so that they hold in any folder."""
    if isinstance(value, tuple):
        return [as_json(item) for item in value]
    return str(value.expanduser().absolute()) if isinstance(value, Path) else value


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def setting_name(written: str) -> str:
    return written.strip("-").replace("-", "_")


def without_none(hint: Any) -> Any:
    return get_args(hint)[0] if type(None) in get_args(hint) else hint


def _read_fields(kind: Any) -> dict[str, tuple[Any, tuple[Any, ...]]]:
    """Each field's type and marks."""
    plain, annotated = get_type_hints(kind), get_type_hints(kind, include_extras=True)
    marks = {each.name: getattr(annotated[each.name], "__metadata__", ()) for each in fields(kind)}
    return {name: (plain[name], own) for name, own in marks.items() if "unused" not in own}


_fields_of: Callable[[Any], dict[str, tuple[Any, tuple[Any, ...]]]] = cache(_read_fields)


def _convert(value: Any, hint: Any) -> Any:
    value = msgspec.to_builtins(value, enc_hook=_as_builtin)
    if hint != without_none(hint) and value in (None, "None"):  # TOML has no null
        return None
    if get_origin(without_none(hint)) is tuple and not isinstance(value, list | tuple):
        value = [value]
    if "\0" in str(value):
        raise TypeError("no path or name holds this character")
    return msgspec.convert(value, without_none(hint), dec_hook=lambda kind, text: kind(text))


def _as_builtin(value: Any) -> Any:
    """From a NumPy number, or a path."""
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


def _type_name(hint: Any) -> str:
    if get_origin(hint := without_none(hint)) is tuple:
        return _type_name(get_args(hint)[0])
    return _TYPE_NAMES.get(hint) or f"one of {', '.join(map(str, get_args(hint)))}"
