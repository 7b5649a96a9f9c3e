"""One `run(config)` for each command, and the set-up that they share."""

from importlib import import_module
from typing import Any

from data_tools.io.progress import warnings_once
from simnet.config.settings import CommandConfig


def run_stage(config: CommandConfig, **hooks: Any) -> Any:
    """Commands and the API both come through here. JAX takes seconds, so it loads only now."""
    with warnings_once():
        return import_module(f"{__name__}.{config.COMMAND}").run(config, **hooks)
