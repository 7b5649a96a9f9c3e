"""Nested configs as one flat mapping of settings, whose names are those of the flags."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass, replace
from difflib import get_close_matches
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar, get_args, get_origin, get_type_hints

from tyro.conf import Suppress, UseAppendAction

from data_tools.errors import InputError

Config = TypeVar("Config")
Settings = dict[str, Any]

_SUPPRESSED = get_args(Suppress[int])[1]
_SWITCH = {"true": True, "on": True, "false": False, "off": False}
_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
}


@dataclass(frozen=True)
class CommandConfig:
    config: Path | None = None
    """A TOML file with flags as its keys, such as a run's config.toml. Typed flags override it."""
    plugin: Annotated[tuple[Path, ...], UseAppendAction] = ()
    """A Python file that registers your own cells, layers, objectives, encoders or metrics."""
    given: Suppress[Mapping[str, Any]] = field(default_factory=dict, compare=False)
    """The settings that were typed or are in the config file, even if they equal the defaults."""

    COMMAND: ClassVar[str] = ""

    @classmethod
    def from_tables(cls, tables: Mapping[str, Settings]) -> Settings:
        """What this command takes from a config file's tables, which are named after commands."""
        return tables.get(cls.COMMAND, {})


@cache
def hints_of(kind: Any) -> dict[str, Any]:
    """The type of each setting."""
    hints: dict[str, Any] = {}
    for name, hint in _visible_fields(kind):
        hints |= hints_of(hint) if hasattr(hint, "__dataclass_fields__") else {name: hint}
    return hints


def settings_of(config: Any) -> Settings:
    settings: Settings = {}
    for name, _ in _visible_fields(type(config)):
        value = getattr(config, name)
        settings |= settings_of(value) if is_dataclass(value) else {name: value}
    return settings


def with_settings(config: Config, settings: Mapping[str, Any]) -> Config:
    """Names that are no settings of this config are passed over."""
    changes = {}
    for name, _ in _visible_fields(type(config)):
        if is_dataclass(part := getattr(config, name)):
            changes[name] = with_settings(part, settings)
        elif name in settings:
            changes[name] = settings[name]
    return replace(config, **changes)  # type: ignore[type-var]


def checked(kind: Any, values: Mapping[str, Any]) -> Settings:
    """Values from Python or a file, as their settings' types. Dashes count as underscores."""
    hints, settings = hints_of(kind), {}
    for written, value in values.items():
        if (name := written.strip("-").replace("-", "_")) not in hints:
            nearest = get_close_matches(name, hints, 1, 0)[0]
            raise InputError(
                f"There is no setting called {written[:80]!r}. Did you mean {nearest}?"
            )
        try:
            settings[name] = _convert(value, hints[name])
        except TypeError as error:
            raise InputError(f"{name} must be {error}, not {repr(value)[:80]}.") from None
    return settings


def from_text(kind: Any, name: str, text: str) -> Any:
    """A value as it is typed after its flag. A + joins the items of a list."""
    hint = hints_of(kind)[name]
    options, value = (hint, *get_args(hint)), text.split("+") if get_origin(hint) is tuple else text
    for number in (int, float):
        if number in options:
            with suppress(ValueError):
                return number(text)
    return checked(kind, {name: _SWITCH.get(text.lower(), text) if hint is bool else value})[name]


def as_json(value: Any) -> Any:
    """A setting as it is recorded. Paths become absolute, so that they hold in any folder."""
    if isinstance(value, tuple):
        return [as_json(item) for item in value]
    return str(value.expanduser().absolute()) if isinstance(value, Path) else value


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _visible_fields(kind: Any) -> Iterator[tuple[str, Any]]:
    plain, annotated = _type_hints(kind)
    for each in fields(kind):
        if _SUPPRESSED not in getattr(annotated[each.name], "__metadata__", ()):
            yield each.name, plain[each.name]


@cache
def _type_hints(kind: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    return get_type_hints(kind), get_type_hints(kind, include_extras=True)


def _convert(value: Any, hint: Any) -> Any:
    options = get_args(hint)
    if type(None) in options:  # TOML has no null, so it is spelled as after a flag
        return None if value is None or value == "None" else _convert(value, options[0])
    if get_origin(hint) is Literal:
        if isinstance(value, str) and value in options:
            return value
        raise TypeError(f"one of {', '.join(options)}")
    if get_origin(hint) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(item, options[0]) for item in items)
    accepted: Any = {int: Integral, float: Real, Path: (str, os.PathLike)}.get(hint, hint)
    if isinstance(value, bool) != (hint is bool) or not isinstance(value, accepted):
        raise TypeError(_WORDS[hint])
    if "\0" in str(value) or (hint is float and isinstance(value, int) and abs(value) > 1e300):
        raise TypeError(_WORDS[hint])
    return hint(value)
