"""Region features, which are too large for memory, and are read from disk batch by batch."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
from jaxtyping import Float, Int

from data_tools.errors import InputError


class ImageFeatures(NamedTuple):
    """What a decoder sees of some images. Either part may be an array, or a store of rows."""

    vectors: Any
    """images x width."""
    regions: Any = None
    """images x regions x width, for a decoder that attends to them."""

    @classmethod
    def of(cls, images: Any) -> "ImageFeatures":
        """A bare array stands for vectors without regions."""
        return images if isinstance(images, cls) else cls(images)

    def take(self, rows: Any) -> "ImageFeatures":
        regions = None if self.regions is None else self.regions[rows]
        return ImageFeatures(self.vectors[rows], regions)


class StoredRow(NamedTuple):
    """Where one image's regions lie."""

    path: Path
    offset: int
    checksum: int


class RegionStore:
    """It is indexed like an array. A slice is another store, and numbers read their rows."""

    def __init__(self, rows: Sequence[StoredRow], shape: Sequence[int], stored: np.dtype) -> None:
        """`shape` is that of one image's regions."""
        self.rows, self.shape, self.stored = rows, (len(rows), *shape), stored
        self.dtype = np.dtype("f2" if stored.str.endswith("f2") else "f4")

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, numbers: slice) -> "RegionStore": ...
    @overload
    def __getitem__(
        self, numbers: Int[np.ndarray, "*n"]
    ) -> Float[np.ndarray, "*n regions width"]: ...
    def __getitem__(self, numbers: Any) -> Any:
        if isinstance(numbers, slice):
            return RegionStore(self.rows[numbers], self.shape[1:], self.stored)
        values = np.empty((*np.shape(numbers), *self.shape[1:]), self.stored)
        # Read and not mapped, so that the process holds no more than the batch.
        for number, row in zip(np.ravel(numbers), values.reshape(-1, *self.shape[1:]), strict=True):
            _read_row(self.rows[number], row)
        return values.astype(self.dtype, copy=False)

    @property
    def checksums(self) -> Int[np.ndarray, " images"]:
        return np.array([row.checksum for row in self.rows], np.uint32)


def _read_row(row: StoredRow, into: np.ndarray) -> None:
    try:
        with row.path.open("rb", buffering=0) as file:
            file.seek(row.offset)
            is_whole = file.readinto(into.view(np.uint8).data) == into.nbytes
    except OSError:
        is_whole = False
    if not is_whole or zlib.crc32(into.data) != row.checksum:
        raise InputError(
            f"{row.path} was changed or removed while its regions were in use. "
            "Run the same command again."
        )
