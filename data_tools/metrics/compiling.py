"""Numba's compiler, with a cache whose absence or damage costs time and nothing else."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache

from data_tools.io.storage import cache_dir

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function, **options: Any) -> Function:
    """As `numba.njit(cache=True, nogil=True)`, which fails where no usual folder is writable."""
    dispatcher: Any = numba.njit(nogil=True, **options)(function)
    config: Any = numba.config
    chosen = config.CACHE_DIR
    for folder in (lambda: chosen, lambda: str(cache_dir() / "numba")):
        try:
            config.CACHE_DIR = folder()
            dispatcher._cache = _Cache(function)
            break
        except RuntimeError:  # Numba found no folder
            continue
        finally:
            config.CACHE_DIR = chosen
    return dispatcher


class _Cache(FunctionCache):
    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):
            super().save_overload(*arguments)
