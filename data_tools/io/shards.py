"""Files inside tar shards, read in place. `train.tar/007.jpg` is the path of such a file."""

import io
import tarfile
import threading
from functools import cache
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from data_tools.errors import InputError

_INDEX_LOCK = threading.Lock()


def is_shard(path: Path) -> bool:
    return path.suffix.lower() == ".tar" and path.is_file()


def open_file(path: Path) -> BinaryIO:
    """Open a file for reading, whether it lies in a folder or in a shard."""
    try:
        return path.open("rb")
    except (NotADirectoryError, FileNotFoundError):
        if not (member := _locate(path)):
            raise
    shard, offset, size = member
    with shard.open("rb") as file:
        file.seek(offset)
        return io.BytesIO(file.read(size))


def file_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except (NotADirectoryError, FileNotFoundError):
        if not (member := _locate(path)):
            raise
    return member[2]


def files_in_shard(shard: Path) -> list[str]:
    """Their paths within it."""
    return list(_members(shard))


def _locate(path: Path) -> tuple[Path, int, int] | None:
    """The shard that holds this file, and the file's offset and size."""
    shard = next(filter(is_shard, path.parents), None)
    if shard and (place := _members(shard).get(path.relative_to(shard).as_posix())):
        return shard, *place
    return None


def _members(shard: Path) -> dict[str, tuple[int, int]]:
    status = shard.stat()
    with _INDEX_LOCK:  # or each thread that decodes images would list the shard for itself
        return _index(shard.absolute(), status.st_size, status.st_mtime_ns)


@cache
def _index(shard: Path, size: int, modified: int) -> dict[str, tuple[int, int]]:
    members: dict[str, tuple[int, int]] = {}
    try:
        with tarfile.open(shard, "r:") as archive:
            for member in archive:
                parts = PurePosixPath(member.name.lstrip("/")).parts
                target = member.linkname.removeprefix("./")
                if ".." in parts or member.issparse():
                    continue
                if member.isfile():
                    members["/".join(parts)] = member.offset_data, member.size
                elif member.islnk() and target in members:  # one file under several names
                    members["/".join(parts)] = members[target]
            # tarfile takes a cut or a damaged header for the end, which is a block of zeros.
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it ends too early")
    except (tarfile.TarError, OSError) as error:
        raise InputError(
            f"{shard} can't be read as a plain tar file ({error}). Fetch it again or, if it is "
            "compressed, unpack it."
        ) from error
    return members
