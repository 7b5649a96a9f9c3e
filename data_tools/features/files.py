"""Feature files: NumPy archives with `names` and `features`, ours or anyone's.

`features` has a vector for each image, and then `regions` may have its regions. Or `features` has
the regions, and their mean is the vector. Rows are read a block at a time, so a file costs the
memory of the rows that are asked for.
"""

import json
import math
import shutil
import struct
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np
from filelock import FileLock
from jaxtyping import Float, Int
from numpy.lib import format as npy

from data_tools.datasets.findings import enumerate_cases
from data_tools.datasets.image_files import coco_number
from data_tools.errors import InputError
from data_tools.features.conversion import how_to_convert
from data_tools.features.regions import ImageFeatures, RegionStore, StoredRow
from data_tools.io.images import IMAGE_SUFFIXES
from data_tools.io.storage import atomic_write, cache_dir, check_version, fingerprint

FORMAT_VERSION = 1
MAX_WIDTH = 1_000_000

_BLOCK_BYTES = 2**24
_MAX_TEXT_BYTES = 2**31
_IMAGES_AT_A_TIME = 64
_LOCAL_HEADER = struct.Struct("<26xHH")  # of a zip member; it ends in two lengths


@dataclass(frozen=True)
class Features:
    """One row of numbers for each image."""

    names: tuple[str, ...]
    values: Float[np.ndarray, "images width"]
    """float16 or float32."""
    encoder: str | None = None
    weights: str | None = None
    """A fingerprint of the encoder's weights."""
    digests: Sequence[str] | None = None
    """Of the images' files, if they were read. Feature files don't store them."""
    regions: RegionStore | Float[np.ndarray, "images regions region_width"] | None = None
    approximate: bool = False

    @property
    def images(self) -> ImageFeatures:
        return ImageFeatures(self.values, self.regions)

    def after(self, count: int) -> "Features":
        values, regions = self.images.take(slice(count, None))
        digests = self.digests and self.digests[count:]
        return replace(
            self, names=self.names[count:], values=values, digests=digests, regions=regions
        )


def write_features(path: Path, features: Features) -> None:
    """Write an archive that `numpy.load` opens. Equal features give equal bytes."""
    about = {"version": FORMAT_VERSION, "encoder": features.encoder, "weights": features.weights}
    about |= {"approximate": True} if features.approximate else {}
    arrays = {
        "names": np.array(features.names, dtype=str),
        "features": features.values,
        "simnet": np.array(json.dumps(about)),
    }
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for key, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)
        if (regions := features.regions) is not None:
            header = {"descr": regions.dtype.str, "fortran_order": False, "shape": regions.shape}
            with archive.open(zipfile.ZipInfo("regions.npy"), "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, header)
                for start in range(0, len(regions), _IMAGES_AT_A_TIME):
                    stop = min(start + _IMAGES_AT_A_TIME, len(regions))
                    member.write(regions[np.arange(start, stop)].tobytes())


class FeatureFile:
    """A feature file's names, width and origin. Its rows are read when they are asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as archive:
            self.encoder, self.weights, self.approximate = self._read_origin(archive)
            self.names = self._read_names(archive)
            shape = self._row_shape(archive, "features")
            self.width, self.has_vectors = shape[-1], len(shape) == 1
            if self.has_vectors and "regions.npy" in archive.namelist():
                shape = self._row_shape(archive, "regions")
        self.region_shape = shape if len(shape) == 2 else None

    def read(
        self, names: Sequence[str] | None = None, regions: bool = False, mapped: bool = False
    ) -> Features:
        """The rows of `names` in that order, or all rows. Each must be there and be finite.

        With `regions`, any that the file has are checked too, and stay on disk.
        `mapped` vectors lie in the cache, so that a host's processes share one copy in memory.
        """
        names = self.names if names is None else tuple(names)
        rows = match_names(names, self.names)
        if missing := [name for name, row in zip(names, rows, strict=True) if row < 0]:
            raise InputError(
                f"{self.path} has no features for {enumerate_cases(missing, most=3)}. It holds "
                f"{enumerate_cases(list(self.names), most=2) or 'nothing'}. Extract features for "
                "this data, or leave --features out."
            )
        store = means = None
        if self.region_shape and (regions or not self.has_vectors):
            store, means = self._index_regions(rows, keep=regions)
        read_rows = self._map_rows if mapped else self._read_rows
        values = read_rows(rows) if means is None or self.has_vectors else means
        # The extremes show NaN and infinity without a mask as large as the features.
        parts = [values] if means is None else [values, means]
        finite = np.isfinite([f(part, axis=1) for part in parts for f in (np.min, np.max)]).all(0)
        if faulty := [names[row] for row in np.flatnonzero(~finite)]:
            raise InputError(
                f"{self.path}: the features of {enumerate_cases(faulty, most=3)} hold NaN or "
                "infinity. Extract them again."
            )
        return Features(names, values, self.encoder, self.weights, None, store, self.approximate)

    def _row_shape(self, archive: zipfile.ZipFile, key: str) -> tuple[int, ...]:
        with self._member(archive, key) as member:
            shape, by_columns, dtype = self._read_header(member, key)
        row = shape[1:2] if key == "features" and set(shape[2:]) <= {1} else shape[1:]
        if dtype.kind not in "fiu" or len(row) not in ((1, 2) if key == "features" else (2,)):
            raise InputError(
                f"{self.path}: `{key}` holds {dtype} values of shape {shape}. Save numbers, with "
                "one row for each image. Regions need the shape (images, regions, width)."
            )
        if shape[0] != len(self.names):
            raise InputError(
                f"{self.path} has {len(self.names):,} names and {shape[0]:,} rows of {key}. "
                "Save one row for each name."
            )
        if not 0 < (size := math.prod(row)) <= MAX_WIDTH:
            raise InputError(
                f"{self.path}: rows are {size:,} wide. Save 1 to {MAX_WIDTH:,} values."
            )
        if by_columns and len(row) == 2:
            raise InputError(
                f"{self.path}: `{key}` is in Fortran order, in which an image's regions can't be "
                f"read alone. Save np.ascontiguousarray({key})."
            )
        return row

    def _index_regions(
        self, rows: Int[np.ndarray, " images"], keep: bool
    ) -> tuple[RegionStore | None, Float[np.ndarray, "images width"]]:
        """One pass finds each image's mean and, to `keep` its regions, their place on disk."""
        key, shape = "regions" if self.has_vectors else "features", self.region_shape or (0, 0)
        means, checksums = np.empty((len(rows), shape[1]), np.float32), np.empty(len(rows), int)
        with self._open() as archive, self._member(archive, key) as member:
            dtype, size = self._read_header(member, key)[2], math.prod(shape)
            first = member.tell()
            for start, block in _blocks(member, len(self.names), size, dtype):
                inside = (rows >= start) & (rows < start + len(block))
                taken = block[rows[inside] - start]
                checksums[inside] = [zlib.crc32(row) for row in taken]
                with np.errstate(over="ignore", invalid="ignore"):
                    means[inside] = taken.reshape(-1, *shape).astype(np.float32).mean(axis=1)
            if member.read(1):
                raise ValueError(f"`{key}` is longer than its shape")
            if not keep:
                return None, means
            path, offset = self._uncompressed(archive, key)
        offsets = (offset + first + rows * size * dtype.itemsize).tolist()
        stored = [StoredRow(path, *each) for each in zip(offsets, checksums.tolist(), strict=True)]
        return RegionStore(stored, shape, dtype), means

    def _uncompressed(self, archive: zipfile.ZipFile, key: str) -> tuple[Path, int]:
        """Where a member's bytes begin. A compressed one is unpacked into the cache once."""
        info = archive.getinfo(f"{key}.npy")
        if info.compress_type == zipfile.ZIP_STORED:
            with self.path.open("rb") as file:
                file.seek(info.header_offset)
                lengths = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
                return self.path.absolute(), file.tell() + sum(lengths)
        copy = cache_dir() / "unpacked" / f"{fingerprint(self.names, info.CRC, info.file_size)}.npy"
        if not copy.exists():
            with archive.open(info) as member, atomic_write(copy) as file:
                shutil.copyfileobj(member, file)
        return copy, 0

    def _map_rows(self, rows: Int[np.ndarray, " images"]) -> Float[np.ndarray, "images width"]:
        with self._open() as archive:
            info = archive.getinfo("features.npy")
        name = fingerprint(self.names, info.CRC, info.file_size, rows)
        copy = cache_dir() / "unpacked" / f"{name}.npy"
        with FileLock(copy.with_suffix(".lock")):
            with suppress(OSError, ValueError, EOFError):  # it is missing, or cut short
                return np.asarray(np.load(copy, mmap_mode="r"))
            with atomic_write(copy) as file:
                npy.write_array(file, self._read_rows(rows))
        return np.asarray(np.load(copy, mmap_mode="r"))

    def _read_rows(self, rows: Int[np.ndarray, " images"]) -> Float[np.ndarray, "images width"]:
        with self._open() as archive, self._member(archive, "features") as member:
            _, by_columns, dtype = self._read_header(member, "features")
            half = dtype.kind == "f" and dtype.itemsize == 2
            values = np.empty((len(rows), self.width), np.float16 if half else np.float32)
            with np.errstate(over="ignore", invalid="ignore"):
                if by_columns:
                    for start, block in _blocks(member, self.width, len(self.names), dtype):
                        values[:, start : start + len(block)] = block[:, rows].T
                else:
                    for start, block in _blocks(member, len(self.names), self.width, dtype):
                        inside = (rows >= start) & (rows < start + len(block))
                        values[inside] = block[rows[inside] - start]
            if member.read(1):  # at its end, zipfile checks the checksum
                raise ValueError("`features` is longer than its shape")
        return values

    def _read_origin(self, archive: zipfile.ZipFile) -> tuple[str | None, str | None, bool]:
        if "simnet.npy" not in archive.namelist():
            return None, None, False
        about = json.loads(self._read_texts(archive, "simnet")[0])
        check_version(self.path, about.get("version"), FORMAT_VERSION)
        if not all(isinstance(about[key], str | None) for key in ("encoder", "weights")):
            raise ValueError("its encoder or weights are no text")
        return about["encoder"], about["weights"], bool(about.get("approximate"))

    def _read_names(self, archive: zipfile.ZipFile) -> tuple[str, ...]:
        names = self._read_texts(archive, "names")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(
                f"{self.path}: names are repeated: {enumerate_cases(repeated, most=3)}. "
                "Save one row for each image."
            )
        return names

    def _read_texts(self, archive: zipfile.ZipFile, key: str) -> tuple[str, ...]:
        with self._member(archive, key) as member:
            _, _, dtype = self._read_header(member, key)
            if dtype.kind not in "US":
                raise InputError(f"{self.path}: `{key}` holds {dtype} values. Save text in it.")
            texts = np.frombuffer(member.read(_MAX_TEXT_BYTES), dtype).tolist()
        return tuple(text if isinstance(text, str) else text.decode() for text in texts)

    def _read_header(self, member: IO[bytes], key: str) -> tuple[tuple[int, ...], bool, np.dtype]:
        short = npy.read_magic(member) == (1, 0)
        header = (npy.read_array_header_1_0 if short else npy.read_array_header_2_0)(member)
        if header[2].hasobject:
            raise InputError(
                f"{self.path}: `{key}` holds pickled objects, which can run code when they are "
                "read. Save `names` with dtype=str and `features` with dtype=np.float32."
            )
        return header

    def _member(self, archive: zipfile.ZipFile, key: str) -> IO[bytes]:
        if f"{key}.npy" not in archive.namelist():
            if conversion := how_to_convert(self.path):
                raise InputError(f"{self.path} {conversion}")
            held = [name.removesuffix(".npy") for name in archive.namelist()]
            raise InputError(
                f"{self.path} has no array `{key}`, but {enumerate_cases(held, most=3) or 'none'}. "
                "Save it with np.savez(path, names=..., features=...)."
            )
        return archive.open(f"{key}.npy")

    @contextmanager
    def _open(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                yield archive
        except InputError:
            raise
        except Exception as error:  # zipfile, zlib and NumPy raise a dozen types on damaged bytes.
            if isinstance(error, OSError) and error.filename:
                message = f"can't be read ({error.strerror}). Check the path."
            elif conversion := how_to_convert(self.path):
                message = conversion
            else:
                message = f"is damaged, or is no .npz file ({error}). Copy or extract it again."
            raise InputError(f"{self.path} {message}") from error


def _blocks(
    member: IO[bytes], lines: int, length: int, dtype: np.dtype
) -> Iterator[tuple[int, Float[np.ndarray, "lines length"]]]:
    line_bytes = length * dtype.itemsize
    step = _BLOCK_BYTES // (line_bytes + 1) + 1
    for start in range(0, lines, step):
        count = min(step, lines - start)
        yield start, np.frombuffer(member.read(count * line_bytes), dtype).reshape(count, length)


def match_names(wanted: Sequence[str], stored: Sequence[str]) -> Int[np.ndarray, " wanted"]:
    """Each wanted name's place among the stored ones, or -1.

    Other tools store whole paths, or leave the suffix off. Such a spelling counts where it fits
    one name on each side, and no other.
    """
    exact = {name: row for row, name in enumerate(stored)}
    rows = np.array([exact.get(name, -1) for name in wanted], dtype=np.int64)
    if rows.min(initial=0) >= 0:
        return rows

    by_ending: dict[str, list[int]] = {}
    # Annotations too may lack the suffix, or give a number.
    by_short_name: dict[str, list[int]] = {}
    for row, name in enumerate(stored):
        for short in {PurePosixPath(_plain(name)).stem, str(coco_number(name) or "")}:
            by_short_name.setdefault(short, []).append(row)
        for ending in _endings(name):
            by_ending.setdefault(ending, []).append(row)
    for place in np.flatnonzero(rows < 0).tolist():
        name = _plain(wanted[place])
        stem = name.rpartition(".")[0] if name.endswith(IMAGE_SUFFIXES) else name
        fits = by_ending.get(name) or by_ending.get(stem) or by_short_name.get(name, [])
        if len(fits) == 1:
            rows[place] = fits[0]
    claims = Counter(rows.tolist())
    contested = [
        claims[row] > 1 and name not in exact for name, row in zip(wanted, rows, strict=True)
    ]
    return np.where(contested, -1, rows)


def _endings(path: str) -> list[str]:
    parts = _plain(path).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().replace("\\", "/").casefold()
