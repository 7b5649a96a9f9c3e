"""Writing files so that they are whole or absent, and naming them after what they depend on."""

import hashlib
import json
import math
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import platformdirs

from data_tools.errors import InputError

_PARTIAL_NAME = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial", re.DOTALL)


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
            with suppress(OSError):  # a new file has no mode to keep, and some disks have none
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"{path}: can't be written ({error.strerror or error}).") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def remove_partials(paths: Iterable[Path]) -> None:
    """Remove what a killed `atomic_write` left beside these files."""
    names_by_folder: dict[Path, set[str]] = {}
    for path in paths:
        names_by_folder.setdefault(path.parent, set()).add(path.name)
    for folder, names in names_by_folder.items():
        for file in folder.glob(".*.partial"):
            if (found := _PARTIAL_NAME.fullmatch(file.name)) and found[1] in names:
                file.unlink(missing_ok=True)


@contextmanager
def write_output(path: Path, flag: str) -> Iterator[BinaryIO]:
    """As `atomic_write`, for a file that the user names with `flag`.

    The cache keeps a digest of the file, which later shows that SimNet may replace it.
    """
    check_output(path, flag)
    target = path.expanduser().resolve()
    remove_partials([target])
    with atomic_write(target) as file:
        yield file
    with suppress(InputError, OSError), atomic_write(_receipt(target)) as receipt:
        receipt.write(_digest(target))


def check_output(path: Path, flag: str) -> None:
    """Refuse a path that holds anything but an empty file, or what `write_output` left there."""
    target = path.expanduser().resolve()
    if not os.path.lexists(target):
        return
    with suppress(OSError):
        if target.is_file() and (
            not target.stat().st_size or _receipt(target).read_bytes() == _digest(target)
        ):
            return
    raise InputError(
        f"{flag} {path} is there already, and SimNet can't show that it wrote it. "
        "Choose another name, or remove it first."
    )


def _receipt(path: Path) -> Path:
    return cache_dir() / "written" / fingerprint(str(path))


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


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
