"""Writing files so that they are whole or absent, and naming them after what they depend on."""

import hashlib
import json
import math
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import platformdirs

from data_tools.errors import InputError


def cache_dir() -> Path:
    """For all that can be made again: features, quadruples, word lists, compiled code."""
    if chosen := os.environ.get("SIMNET_CACHE"):
        return check_utf8(Path(chosen))
    usual = Path(platformdirs.user_cache_dir("simnet"))
    return check_utf8(usual) if is_writable(usual) else _temporary_cache()


def is_writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.path.isdir(folder) and os.access(folder, os.W_OK)  # noqa: PTH112 (Path's can raise)


def check_utf8(path: Path) -> Path:
    """safetensors, TOML and XLA can't name any other path."""
    if re.search("[\ud800-\udfff]", str(path.absolute())):
        raise InputError(f"The path {path.absolute()} is not UTF-8. Rename the file or folder.")
    return path


@cache
def _temporary_cache() -> Path:
    """It will hold compiled code, so a folder that someone else made won't do."""
    folder = Path(tempfile.gettempdir()) / f"simnet-{os.getuid()}"
    folder.mkdir(0o700, exist_ok=True)
    return folder if folder.lstat().st_uid == os.getuid() else Path(tempfile.mkdtemp("-simnet"))


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` once it is complete, so a crash leaves the old one whole."""
    # Hosts that share a disk can share a process id, so the name is random.
    partial = path.parent / f".{path.name}.{secrets.token_hex(4)}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"{path}: can't be written ({error.strerror or error}).") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_json(path: Path, document: Any) -> None:
    with atomic_write(path) as file:
        file.write(
            (json.dumps(document, indent=1, ensure_ascii=False) + "\n").encode(
                errors="backslashreplace"
            )
        )


def undefined_as_null(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: undefined_as_null(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [undefined_as_null(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def fingerprint(*parts: Any) -> str:
    """A short digest of arrays and JSON values, the same on every machine."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype.str}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            digest.update(json.dumps(part, sort_keys=True).encode() + b"\0")
    return digest.hexdigest()[:16]


def check_version(path: Path, found: object, newest: int) -> None:
    """Refuse a stored file whose format this release doesn't know."""
    if not isinstance(found, int) or found < 1:
        raise InputError(f"{path} is damaged: it has no valid format version.")
    if found > newest:
        raise InputError(
            f"{path} has format version {found}, and this SimNet reads up to {newest}. "
            "Upgrade SimNet."
        )
