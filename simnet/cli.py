"""What all commands share: flag parsing, and users' mistakes as one line and exit status 2."""

import io
import json
import math
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import tyro
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from data_tools.errors import InputError
from data_tools.io.progress import say
from data_tools.io.storage import undefined_as_null
from simnet.config.settings import settings_of
from simnet.runtime import Stopped, stop_now

Config = TypeVar("Config")


def parse(command: str, defaults: Config, arguments: Sequence[str] | None) -> Config:
    """Lay typed flags over `defaults`. Nested configs give flat flags, as in `--hidden-size`."""
    return tyro.cli(
        type(defaults),
        default=defaults,
        args=arguments,
        prog=f"simnet {command}",
        config=(tyro.conf.OmitArgPrefixes,),
    )


def typed_settings(command: str, defaults: Any, arguments: Sequence[str]) -> dict[str, Any]:
    """Only the settings that were typed, even if at their default value."""
    flags = (word[2:].partition("=")[0] for word in arguments if word.startswith("--"))
    names = {flag.replace("-", "_").removeprefix("no_") for flag in flags}
    settings = settings_of(parse(command, defaults, arguments))
    return {name: value for name, value in settings.items() if name in names}


def print_json(document: Any) -> None:
    print(json.dumps(undefined_as_null(document), indent=1, ensure_ascii=False))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Names on the left, and figures on the right of their columns."""
    table = Table.grid(Column(), *(Column(justify="right") for _ in rows[0][1:]), padding=(0, 3))
    for row in rows:
        table.add_row(*map(Text, row))
    Console(width=10_000).print(table)


def percent(value: float | None, sign: str = "") -> str:
    return "undefined" if value is None or math.isnan(value) else f"{100 * value:{sign}.1f}"


def run_command(main: Callable[[Sequence[str]], None], arguments: Sequence[str] = ()) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    earlier_handler = signal.signal(signal.SIGTERM, stop_now)
    try:
        main(arguments)
        sys.stdout.flush()
    except InputError as error:
        say(f"error: {error}")
        sys.exit(2)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        say("error: out of memory. Lower --batch-size, --hidden-size or --beam-size.")
        sys.exit(2)
    except KeyboardInterrupt as stop:
        say("Stopped. The same command goes on from the last save.")
        sys.exit(128 + (stop.signal if isinstance(stop, Stopped) else signal.SIGINT))
    except BrokenPipeError:  # as after `| head`. Python would flush into the pipe once more.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)
    sys.exit(0)
