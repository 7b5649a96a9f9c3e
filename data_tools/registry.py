"""Tables of named parts, such as cells and metrics, to which users' plug-ins add."""

import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from data_tools.errors import InputError
from data_tools.io.storage import fingerprint

Entry = TypeVar("Entry")


class Registry(dict[str, Entry]):
    def __init__(self, kind: str, built_in: Mapping[str, Entry]) -> None:
        super().__init__(built_in)
        self.kind = kind
        self.code: dict[str, str] = {}
        """For each entry that a user added, a fingerprint of its source code."""

    def __missing__(self, name: str) -> NoReturn:
        raise InputError(
            f"There is no {self.kind} called {name[:40]!r}. The known ones are {', '.join(self)}. "
            "If a plug-in registers it, name that file with --plugin."
        )

    def add(self, name: str, entry: Entry, defined_by: Any) -> None:
        """A user's entry may replace an earlier one of theirs, as when a notebook cell reruns."""
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):
            raise InputError(f"The name of a {self.kind} must be one plain word, not {name!r}.")
        if name in self and name not in self.code:
            raise InputError(f"The {self.kind} {name!r} is built in. Give yours another name.")
        self[name], self.code[name] = entry, fingerprint(_source(defined_by))


def _source(defined: Any) -> str | None:
    """The whole file, since helpers beside a function count too. A notebook has no such file."""
    for part in (inspect.getmodule(defined), defined):
        with suppress(OSError, TypeError):
            return inspect.getsource(part)  # type: ignore[arg-type]
    return None
