"""Numba's compiler, with its cache."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

from data_tools.io.storage import cache_dir

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function, **options: Any) -> Function:
    compile_cached: Any = numba.njit(cache=True, nogil=True, **options)
    try:
        return compile_cached(function)
    except RuntimeError:  # neither the install nor the home folder can be written
        config: Any = numba.config
        config.CACHE_DIR = str(cache_dir() / "numba")
        return compile_cached(function)
