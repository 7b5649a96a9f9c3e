"""Nested configs as one flat mapping of settings, whose names are those of the flags."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from data_tools.errors import InputError

Config = TypeVar("Config")


def settings_of(config: Any) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for field in fields(config):
        value = getattr(config, field.name)
        settings |= settings_of(value) if is_dataclass(value) else {field.name: value}
    return settings


def with_settings(config: Config, settings: Mapping[str, Any]) -> Config:
    if unknown := settings.keys() - settings_of(config).keys():
        raise InputError(f"There is no setting called {min(unknown)!r}.")
    return _replace(config, settings)


def _replace(config: Any, settings: Mapping[str, Any]) -> Any:
    changes = {}
    for field in fields(config):
        if is_dataclass(part := getattr(config, field.name)):
            changes[field.name] = _replace(part, settings)
        elif field.name in settings:
            changes[field.name] = settings[field.name]
    return replace(config, **changes)


def as_json(value: Any) -> Any:
    """A setting as it is recorded. Paths become absolute, so that they hold in any folder."""
    if isinstance(value, tuple):
        return [as_json(item) for item in value]
    return str(value.expanduser().absolute()) if isinstance(value, Path) else value


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
