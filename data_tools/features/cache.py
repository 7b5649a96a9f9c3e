"""Features that were computed before, found again by the content of their images.

The cache is a folder of feature files whose names are digests of images. A file appears whole and
never changes, so processes can share the folder without locks, and can be killed at any moment.
"""

import hashlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from data_tools.errors import InputError
from data_tools.features.files import FeatureFile, Features, write_features
from data_tools.features.regions import ImageFeatures
from data_tools.io.progress import progress_bar
from data_tools.io.shards import open_file
from data_tools.io.storage import fingerprint

SAVE_SECONDS = 10.0

_MOST_UNSAVED_BYTES = 2**28
_LARGEST_HALF = float(np.finfo(np.float16).max)


def digest_files(paths: Sequence[Path]) -> list[str]:
    """A digest of each file's bytes. Decoding will say what is wrong with an unreadable one."""
    digests = []
    pool = ThreadPoolExecutor()
    try:
        with progress_bar("Reading images", len(paths)) as advance:
            for digest in pool.map(_digest, paths):
                digests.append(digest)
                advance(1)
    finally:
        pool.shutdown(cancel_futures=True)
    return digests


def cached_features(folder: Path, digests: Iterable[str]) -> Iterator[Features]:
    """What the cache has for `digests`, file by file and each image once."""
    wanted = set(digests)
    for path in sorted(folder.glob("[!.]*.npz")):
        try:
            file = FeatureFile(path)
            if not (names := [name for name in file.names if name in wanted]):
                continue
            features = file.read(names, regions=True)
        except InputError:  # its images are encoded again
            continue
        wanted.difference_update(names)
        yield features


@contextmanager
def saving_rows(folder: Path, batch_size: int) -> Iterator[Callable[[str, ImageFeatures], None]]:
    """Yield the function that adds a row. Rows are saved every few seconds, and on any exit."""
    unsaved: dict[str, ImageFeatures] = {}
    saved_at = time.monotonic()

    def save() -> None:
        names = tuple(unsaved)
        rows = [unsaved.pop(name) for name in names]
        regions = None if rows[0].regions is None else np.stack([row.regions for row in rows])
        features = Features(names, np.stack([row.vectors for row in rows]), regions=regions)
        write_features(folder / f"{fingerprint(names)}.npz", features)

    def add(digest: str, row: ImageFeatures) -> None:
        nonlocal saved_at
        is_due = time.monotonic() - saved_at >= SAVE_SECONDS
        if row.regions is not None:
            row = row._replace(regions=row.regions.clip(-_LARGEST_HALF, _LARGEST_HALF).astype("f2"))
            is_due |= len(unsaved) * row.regions.nbytes > _MOST_UNSAVED_BYTES
        unsaved[digest] = row
        # After whole batches, so that a resumed run forms the batches of an unbroken one.
        if len(unsaved) % batch_size == 0 and is_due:
            save()
            saved_at = time.monotonic()

    try:
        yield add
    finally:
        if unsaved:
            save()


def _digest(path: Path) -> str:
    try:
        with open_file(path) as file:
            return hashlib.sha256(file.read()).hexdigest()[:32]
    except OSError:
        return f"unreadable {path}"
