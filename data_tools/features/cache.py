"""Features that were computed before, found again by the content of their images.

The cache is a folder of feature files whose names are digests of images. A file appears whole and
never changes, so processes can share the folder without locks, and can be killed at any moment.
"""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from jaxtyping import Float32

from data_tools.errors import InputError
from data_tools.features.files import FeatureFile, Features, write_features
from data_tools.io.progress import progress_bar, warn
from data_tools.io.storage import fingerprint

SAVE_SECONDS = 10.0

FeatureRow = Float32[np.ndarray, " width"]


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


def cached_rows(folder: Path, digests: Sequence[str]) -> Iterator[tuple[str, FeatureRow]]:
    """The rows that the cache has for `digests`, each once."""
    wanted = set(digests)
    for path in sorted(folder.glob("[!.]*.npz")):
        try:
            file = FeatureFile(path)
            if not (names := [name for name in file.names if name in wanted]):
                continue
            values = file.read(names).values
        except InputError:
            warn(f"{path} is damaged. Its images will be encoded again.")
            with suppress(OSError):
                path.unlink()
            continue
        wanted.difference_update(names)
        yield from zip(names, values, strict=True)


@contextmanager
def saving_rows(folder: Path, batch_size: int) -> Iterator[Callable[[str, FeatureRow], None]]:
    """Yield the function that adds a row. Rows are saved every few seconds, and on any exit."""
    unsaved: dict[str, FeatureRow] = {}
    saved_at = time.monotonic()

    def save() -> None:
        names = tuple(unsaved)
        values = np.stack([unsaved.pop(name) for name in names])
        write_features(folder / f"{fingerprint(names)}.npz", Features(names, values))

    def add(digest: str, row: FeatureRow) -> None:
        nonlocal saved_at
        unsaved[digest] = row
        # After whole batches, so that a resumed run forms the batches of an unbroken one.
        if len(unsaved) % batch_size == 0 and time.monotonic() - saved_at >= SAVE_SECONDS:
            save()
            saved_at = time.monotonic()

    try:
        yield add
    finally:
        if unsaved:
            save()


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return f"unreadable {path}"
