"""What all commands share: flag parsing, printing, and users' mistakes as exit status 2."""

import io
import json
import math
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from data_tools.errors import InputError
from data_tools.io.progress import printable, say, warnings_once
from data_tools.io.storage import undefined_as_null
from simnet.config.arguments import typed_settings
from simnet.config.layering import Command
from simnet.runtime import explain_failure, stop_now
from simnet.saved.recorded import configure


def parse(command: str, kind: type[Command], arguments: Sequence[str]) -> Command:
    """Nested configs give flat flags. One that is typed counts, even at its default value."""
    return configure(kind, typed_settings(command, kind, arguments))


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
            with warnings_once():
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
