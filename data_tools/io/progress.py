"""Messages and progress bars, all on standard error."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Control codes, and the marks that reorder a line. A terminal would obey them.
_CONTROL_CODES = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WARNED: ContextVar[set[str] | None] = ContextVar("warned", default=None)


def printable(text: str) -> str:
    """Control codes are spelled as in JSON, so a JSON document keeps its meaning."""
    return _CONTROL_CODES.sub(lambda code: f"\\u{ord(code[0]):04x}", text)


def say(message: str) -> None:
    print(
        printable(message).encode(errors="backslashreplace").decode(), file=sys.stderr, flush=True
    )


def warn(message: str) -> None:
    if (warned := _WARNED.get()) is not None:
        if message in warned:
            return
        warned.add(message)
    say(f"warning: {message}")


@contextmanager
def warnings_once() -> Iterator[None]:
    """Print each warning once until the outermost of these blocks ends. It is also a decorator."""
    outer = _WARNED.get()
    token = _WARNED.set(set() if outer is None else outer)
    try:
        yield
    finally:
        _WARNED.reset(token)


@contextmanager
def progress_bar(description: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal, and yield the function that advances it."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task(description, total=total, completed=done)
        yield lambda count: bar.advance(task, count)
