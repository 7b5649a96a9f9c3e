"""Feature files: NumPy archives with `names` and `features`, ours or anyone's.

`features` has a vector for each image, and then `regions` may have its regions. Or `features` has
the regions, and their mean is the vector. Rows are read a block at a time, so a file costs the
memory of the rows that are asked for.
"""

import json
import math
import shutil
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import numpy as np
from filelock import FileLock
from jaxtyping import Bool, Float, Int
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
_OWN_MEMBERS = ["names.npy", "features.npy", "simnet.npy"]


Rows = Int[np.ndarray, " images"]


class _Header(NamedTuple):
    shape: tuple[int, ...]
    by_columns: bool
    dtype: np.dtype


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
    products: str | None = None
    """The type in which approximate features were multiplied, such as int8."""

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
    about |= {"approximate": True, "products": features.products} if features.approximate else {}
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
            self.encoder, self.weights, self.approximate, self.products = self._read_origin(archive)
            self.names = self._read_names(archive)
            shape = self._row_shape(archive, "features")
            self.width, self.has_vectors = shape[-1], len(shape) == 1
            if self.has_vectors and "regions.npy" in archive.namelist():
                shape = self._row_shape(archive, "regions")
            members = [name for name in archive.namelist() if name != "regions.npy"]
        self.is_simnets = members == _OWN_MEMBERS
        """Whether it holds SimNet's record, and no array that someone added."""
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
        store, finite = None, np.ones(len(rows), bool)
        if self.region_shape and (regions or not self.has_vectors):
            store, values = self._index_regions(rows, keep=regions)
            finite &= _is_finite(values)
        if self.has_vectors:
            values = self._map_vectors(rows) if mapped else self._read_vectors(rows)
            finite &= _is_finite(values)
        if faulty := [names[row] for row in np.flatnonzero(~finite)]:
            raise InputError(
                f"{self.path}: the features of {enumerate_cases(faulty, most=3)} hold NaN or "
                "infinity. Extract them again."
            )
        return Features(
            names, values, self.encoder, self.weights, None, store, self.approximate, self.products
        )

    def _row_shape(self, archive: zipfile.ZipFile, key: str) -> tuple[int, ...]:
        with self._array(archive, key) as (_, header):
            shape, by_columns, dtype = header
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

    def _blocks(self, key: str, rows: Rows) -> Iterator[tuple[Rows, Float[np.ndarray, "n size"]]]:
        """Pass through a whole array. Yield places in `rows`, and the flat rows that go there."""
        with self._open() as archive, self._array(archive, key) as (member, header):
            count, size = len(self.names), math.prod(header.shape[1:])
            row_bytes = size * header.dtype.itemsize
            # In Fortran order, no row is whole before the end.
            step = 1 + (count if header.by_columns else _BLOCK_BYTES // row_bytes)
            for start in range(0, count, step):
                length = min(step, count - start)
                block = np.frombuffer(member.read(length * row_bytes), header.dtype)
                block = block.reshape(length, size, order="F" if header.by_columns else "C")
                places = np.flatnonzero((rows >= start) & (rows < start + length))
                yield places, block[rows[places] - start]
            if member.read(1):  # at its end, zipfile checks the checksum
                raise ValueError(f"`{key}` is longer than its shape")

    def _read_vectors(self, rows: Rows) -> Float[np.ndarray, "images width"]:
        with self._open() as archive, self._array(archive, "features") as (_, header):
            is_half = header.dtype.str.endswith("f2")
            values = np.empty((len(rows), self.width), np.float16 if is_half else np.float32)
        for places, block in self._blocks("features", rows):
            with np.errstate(over="ignore", invalid="ignore"):
                values[places] = block
        return values

    def _map_vectors(self, rows: Rows) -> Float[np.ndarray, "images width"]:
        with self._open() as archive:
            info = archive.getinfo("features.npy")
        name = fingerprint(self.names, info.CRC, info.file_size, rows)
        copy = cache_dir() / "unpacked" / f"{name}.npy"
        with FileLock(copy.with_suffix(".lock")):
            with suppress(OSError, ValueError, EOFError):  # it is missing, or cut short
                return np.asarray(np.load(copy, mmap_mode="r"))
            with atomic_write(copy) as file:
                npy.write_array(file, self._read_vectors(rows))
        return np.asarray(np.load(copy, mmap_mode="r"))

    def _index_regions(
        self, rows: Rows, keep: bool
    ) -> tuple[RegionStore | None, Float[np.ndarray, "images width"]]:
        """Each image's mean region and, to `keep` its regions, their place on disk."""
        assert self.region_shape
        key, shape = "regions" if self.has_vectors else "features", self.region_shape
        means, checksums = np.empty((len(rows), shape[1]), np.float32), np.empty(len(rows), int)
        for places, block in self._blocks(key, rows):
            checksums[places] = [zlib.crc32(row) for row in block]
            with np.errstate(over="ignore", invalid="ignore"):
                means[places] = block.reshape(-1, *shape).astype(np.float32).mean(axis=1)
        if not keep:
            return None, means
        with self._open() as archive, self._array(archive, key) as (member, header):
            path, start = self._uncompressed(archive.getinfo(f"{key}.npy"))
            offsets = start + member.tell() + rows * math.prod(shape) * header.dtype.itemsize
        places_on_disk = zip(offsets.tolist(), checksums.tolist(), strict=True)
        stored = [StoredRow(path, offset, checksum) for offset, checksum in places_on_disk]
        return RegionStore(stored, shape, header.dtype), means

    def _uncompressed(self, info: zipfile.ZipInfo) -> tuple[Path, int]:
        """Where a member's bytes begin. A compressed one is unpacked into the cache once."""
        with self.path.open("rb") as file, zipfile.ZipFile(file).open(info) as member:
            if info.compress_type == zipfile.ZIP_STORED:
                return self.path.absolute(), file.tell()  # opening it has moved there
            name = fingerprint(self.names, info.CRC, info.file_size)
            copy = cache_dir() / "unpacked" / f"{name}.npy"
            if not copy.exists() or copy.stat().st_size != info.file_size:
                with atomic_write(copy) as unpacked:
                    shutil.copyfileobj(member, unpacked)
        return copy, 0

    def _read_origin(self, archive: zipfile.ZipFile) -> tuple[str | None, str | None, bool, Any]:
        if "simnet.npy" not in archive.namelist():
            return None, None, False, None
        about = json.loads(self._read_texts(archive, "simnet")[0])
        check_version(self.path, about.get("version"), FORMAT_VERSION)
        if not all(isinstance(about[key], str | None) for key in ("encoder", "weights")):
            raise ValueError("its encoder or weights are no text")
        return (
            about["encoder"],
            about["weights"],
            bool(about.get("approximate")),
            about.get("products"),
        )

    def _read_names(self, archive: zipfile.ZipFile) -> tuple[str, ...]:
        names = self._read_texts(archive, "names")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(
                f"{self.path}: names are repeated: {enumerate_cases(repeated, most=3)}. "
                "Save one row for each image."
            )
        return names

    def _read_texts(self, archive: zipfile.ZipFile, key: str) -> tuple[str, ...]:
        with self._array(archive, key) as (member, header):
            if header.dtype.kind not in "US":
                raise InputError(f"{self.path}: `{key}` holds {header.dtype}. Save text in it.")
            texts = np.frombuffer(member.read(_MAX_TEXT_BYTES), header.dtype).tolist()
        return tuple(text if isinstance(text, str) else text.decode() for text in texts)

    @contextmanager
    def _array(self, archive: zipfile.ZipFile, key: str) -> Iterator[tuple[IO[bytes], _Header]]:
        """An array's member, open at its first value. `numpy.load` would read all of it."""
        if f"{key}.npy" not in archive.namelist():
            if conversion := how_to_convert(self.path):
                raise InputError(f"{self.path} {conversion}")
            held = [name.removesuffix(".npy") for name in archive.namelist()]
            raise InputError(
                f"{self.path} has no array `{key}`, but {enumerate_cases(held, most=3) or 'none'}. "
                "Save it with np.savez(path, names=..., features=...)."
            )
        with archive.open(f"{key}.npy") as member:
            is_short = npy.read_magic(member) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
            header = _Header(*read_header(member))
            if header.dtype.hasobject:
                raise InputError(
                    f"{self.path}: `{key}` holds pickled objects, which can run code when they are "
                    "read. Save `names` with dtype=str and `features` with dtype=np.float32."
                )
            yield member, header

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


def _is_finite(values: Float[np.ndarray, "images width"]) -> Bool[np.ndarray, " images"]:
    """The extremes show NaN and infinity without a mask as large as the features."""
    return np.isfinite(values.min(axis=1)) & np.isfinite(values.max(axis=1))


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
