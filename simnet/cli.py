"""What all commands share: flag parsing, printing, and users' mistakes as exit status 2."""

import io
import json
import math
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from typing import Any, NoReturn

import tyro
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from data_tools.errors import InputError
from data_tools.io.progress import printable, say
from data_tools.io.storage import undefined_as_null
from simnet.config.commands import RunConfig
from simnet.config.files import read_preset
from simnet.config.layering import Command
from simnet.config.settings import settings_of, with_settings
from simnet.runtime import explain_failure, stop_now
from simnet.saved.recorded import configure


def parse(command: str, kind: type[Command], arguments: Sequence[str]) -> Command:
    """Nested configs give flat flags. One that is typed counts, even at its default value."""
    defaults = _unchecked(kind())
    if isinstance(defaults, RunConfig):  # so that --help shows the default preset's values
        defaults = with_settings(defaults, read_preset(defaults.preset, kind))
    options: Any = {"prog": f"simnet {command}", "config": (tyro.conf.OmitArgPrefixes,)}
    parsed = settings_of(tyro.cli(type(defaults), default=defaults, args=arguments, **options))
    flags = (word[2:].partition("=")[0] for word in arguments if word.startswith("--"))
    names, usual = (
        {flag.replace("-", "_").removeprefix("no_") for flag in flags},
        settings_of(defaults),
    )
    return configure(kind, {n: v for n, v in parsed.items() if n in names or v != usual[n]})


def show(*cells: object, end: str = "\n") -> None:
    """Print a result. Tabs part its cells, and users' text can neither add one nor run as code."""
    escaped = (printable(str(cell)).replace("\t", "\\t").replace("\n", "\\n") for cell in cells)
    show_lines("\t".join(escaped), end)


def show_lines(text: str, end: str = "\n") -> None:
    with _writing():
        print(printable(text), end=end, flush=True)


def print_json(document: Any) -> None:
    show_lines(as_json_text(document, indent=1))


def as_json_text(document: Any, indent: int | None = None) -> str:
    text = json.dumps(undefined_as_null(document), indent=indent, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()  # a file's name may not be UTF-8


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Names on the left, and figures on the right of their columns."""
    table = Table.grid(Column(), *(Column(justify="right") for _ in rows[0][1:]), padding=(0, 3))
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(file=(text := io.StringIO()), width=10_000, color_system=None).print(table)
    show_lines(text.getvalue(), end="")


def percent(value: float | None, sign: str = "") -> str:
    return "undefined" if value is None or math.isnan(value) else f"{100 * value:{sign}.1f}"


def run_command(main: Callable[[Sequence[str]], None], arguments: Sequence[str] = ()) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    earlier_handler = signal.signal(signal.SIGTERM, stop_now)
    try:
        try:
            main(arguments)
        finally:
            with _writing():
                sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        sys.exit(1)
    except (Exception, KeyboardInterrupt) as error:
        if not (failure := explain_failure(error)):
            raise
        with suppress(OSError):  # the disk under standard error may be full too
            say(failure[1])
        sys.exit(failure[0])
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)
    sys.exit(0)


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # Or Python would flush what is left once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise
        raise InputError(
            f"Standard output can't be written ({error.strerror}). Make room, or send it elsewhere."
        ) from error


def _unchecked(config: Any) -> Any:
    """A copy that takes any values: typed flags are judged only with the preset and the rest."""
    kind, parts = type(config), vars(config).items()
    relaxed = {
        "__post_init__": lambda self: None,
        "__doc__": kind.__doc__,
        "__module__": kind.__module__,
    }
    values = {name: _unchecked(part) if is_dataclass(part) else part for name, part in parts}
    return type(kind.__name__, (kind,), relaxed)(**values)
