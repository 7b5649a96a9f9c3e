"""Region features, which are too large for memory: one .npy file that grows, then is mapped."""

import math
import os
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from filelock import FileLock
from jaxtyping import Float, Float16
from numpy.lib import format as npy

from data_tools.errors import InputError
from data_tools.io.progress import progress_bar, warn

_HEADER_BYTES = 128  # of a .npy file with three axes
_HALF = np.dtype("<f2")
_LARGEST_HALF = float(np.finfo(_HALF).max)

RegionsFrom = Callable[[int], Iterable[Float[np.ndarray, "regions width"]]]


def mapped_regions(
    path: Path, shape: tuple[int, ...], regions_from: RegionsFrom
) -> Float16[np.ndarray, "images regions width"]:
    """Map the array at `path`, after adding the images that it lacks. Processes take turns.

    `regions_from(start)` gives the features of each image from number `start` on.
    """
    whole_size = _HEADER_BYTES + math.prod(shape) * _HALF.itemsize
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if path.exists() and not _is_whole(path, whole_size):
                warn(f"{path} is damaged. Its images will be encoded again.")
                path.unlink()
            if not path.exists():
                unfinished = path.with_suffix(".unfinished")
                _append_the_rest(unfinished, shape, regions_from)
                path.with_suffix(".crc").write_bytes(_checksum(unfinished))
                unfinished.replace(path)
    except OSError as error:
        raise InputError(
            f"{path} can't be written ({error.strerror}). It needs {whole_size / 1e9:.1f} GB: "
            "make room, or set SIMNET_CACHE to another folder."
        ) from error
    return np.memmap(path, _HALF, "r", _HEADER_BYTES, shape)


def _is_whole(path: Path, size: int) -> bool:
    """Files from before checksums were kept have only their size to go by."""
    stored = path.with_suffix(".crc")
    return path.stat().st_size == size and (
        not stored.exists() or stored.read_bytes() == _checksum(path)
    )


def _checksum(path: Path) -> bytes:
    total = 0
    with path.open("rb") as file:
        while block := file.read(2**24):
            total = zlib.crc32(block, total)
    return total.to_bytes(4)


def _append_the_rest(path: Path, shape: tuple[int, ...], regions_from: RegionsFrom) -> None:
    """The file's length says how far an earlier run came."""
    image_bytes = math.prod(shape[1:]) * _HALF.itemsize
    path.touch()
    done = min(max(path.stat().st_size - _HEADER_BYTES, 0) // image_bytes, shape[0])
    with path.open("r+b") as file, progress_bar("Encoding regions", shape[0], done) as advance:
        npy.write_array_header_1_0(
            file, {"descr": _HALF.str, "fortran_order": False, "shape": shape}
        )
        file.seek(_HEADER_BYTES + done * image_bytes)
        file.truncate()
        for regions in regions_from(done):
            file.write(regions.clip(-_LARGEST_HALF, _LARGEST_HALF).astype(_HALF).tobytes())
            advance(1)
        file.flush()
        os.fsync(file.fileno())
