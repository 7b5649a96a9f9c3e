"""From image files to features, with decoding in threads while the network runs."""

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from data_tools.errors import InputError
from data_tools.features.regions import ImageFeatures
from data_tools.io.images import Framing, load_image
from simnet.encoders.loading import Encoder

Source = Path | str | Image.Image | np.ndarray
Picture = UInt8[np.ndarray, "size size 3"] | InputError
Encoded = ImageFeatures | InputError

_MOST_THREADS = 16  # each may hold a photograph at its full size


def is_one_picture(images: Source | Sequence[Source]) -> bool:
    is_array = isinstance(images, np.ndarray) and images.ndim < 4
    return is_array or isinstance(images, os.PathLike | str | Image.Image)


def encode_each(
    encoder: Encoder,
    sources: Sequence[Source],
    *,
    regions: bool = False,
    grid: int = 0,
    batch_size: int | None = None,
) -> Generator[Encoded, None, None]:
    """Yield each source's features in order, or the error that says why it can't be read.

    At most three batches of pictures are in memory at a time.
    """
    batch_size = batch_size or encoder.batch_size_for(len(sources))
    size = encoder.spec.size_for(regions=regions)
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
    try:
        decoded = _decode_ahead(pool, sources, size, encoder.spec.framing, 2 * batch_size)
        for group in _groups(decoded, batch_size):
            pictures = [each for each in group if not isinstance(each, InputError)]
            pixels = np.array(pictures, np.uint8).reshape(-1, size, size, 3)
            features = encoder.run(pixels, batch_size, regions=regions, grid=grid)
            if not np.isfinite(features.vectors).all():
                raise InputError(
                    f"{encoder.spec.name} gives features that are not finite, so its weights are "
                    "damaged. Pass a whole copy as --encoder-weights."
                )
            rows = map(features.take, range(len(pictures)))
            yield from (each if isinstance(each, InputError) else next(rows) for each in group)
    finally:
        pool.shutdown(cancel_futures=True)


def _decode_ahead(
    pool: ThreadPoolExecutor, sources: Iterable[Source], size: int, framing: Framing, ahead: int
) -> Iterator[Picture]:
    waiting: deque[Future[Picture]] = deque()
    for source in sources:
        waiting.append(pool.submit(_decode, source, size, framing))
        if len(waiting) > ahead:
            yield waiting.popleft().result()
    yield from (future.result() for future in waiting)


def _decode(source: Source, size: int, framing: Framing) -> Picture:
    try:
        return load_image(source, size, framing)
    except InputError as error:
        return InputError(str(error))  # without the traceback, which holds on to the picture


def _groups(outcomes: Iterable[Picture], batch_size: int) -> Iterator[list[Picture]]:
    """Lists with `batch_size` pictures each. Errors stay in order, and aren't counted."""
    group: list[Picture] = []
    pictures = 0
    for outcome in outcomes:
        group.append(outcome)
        pictures += not isinstance(outcome, InputError)
        if pictures == batch_size:
            yield group
            group, pictures = [], 0
    if group:
        yield group
