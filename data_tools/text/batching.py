"""An epoch's batches, as a function of the seed and the epoch alone."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Real

from data_tools.text.vocabulary import NO_WORD, CaptionTable

NO_ITEM = -1
"""A row of a batch that holds nothing."""
CAPTIONS_IN_A_ROW = 5
"""So many may share one reading of their image's regions."""


class Capacity(NamedTuple):
    """Room for any batch of an epoch on one device. Compiled code is specific to it."""

    tokens: int
    words: int
    """Distinct input words."""


def make_batches(
    lengths: Int[np.ndarray, " items"], batch_size: int, generator: np.random.Generator
) -> Int[np.ndarray, "steps batch"]:
    """Deal every item once, so that each batch gets the same mix of short and long ones.

    Row r of a batch is a random item from the r-th slice of the items in order of length. Batches
    thus stay fair samples, as those of one length are not, and yet hold nearly equal token counts.
    """
    steps = -(-len(lengths) // batch_size)
    rows = min(batch_size, len(lengths))
    shuffled = generator.permutation(len(lengths))
    longest_first = shuffled[np.argsort(-lengths[shuffled], kind="stable")]
    slices = np.pad(longest_first, (0, steps * rows - len(lengths)), constant_values=NO_ITEM)
    return generator.permuted(slices.reshape(rows, steps), axis=1).T


def usual_row_size(table: CaptionTable) -> int:
    return min(CAPTIONS_IN_A_ROW, math.ceil(np.diff(table.starts).mean()))


def rows_by_image(
    table: CaptionTable, order: Real[np.ndarray, " captions"], size: int
) -> Int[np.ndarray, "rows size"]:
    """The captions' numbers, with those of one image in each row, and sorted by `order`."""
    counts, images = np.diff(table.starts), table.images
    rows_of_image = -(-counts // size)
    first_places = size * (np.cumsum(rows_of_image) - rows_of_image)
    rows = np.full(size * rows_of_image.sum(), NO_ITEM)
    places = first_places[images] + np.arange(len(images)) - table.starts[images]
    rows[places] = np.lexsort((order, images))
    return rows.reshape(-1, size)


def take(rows: np.ndarray, order: Int[np.ndarray, "steps batch"]) -> np.ndarray:
    """The rows in that order. An empty place holds -1 throughout."""
    taken = rows[order]
    taken[order == NO_ITEM] = NO_ITEM
    return taken


def spread(batches: np.ndarray, devices: int, filler: int) -> np.ndarray:
    """[steps, batch, …] to [steps, devices, rows, …]. Rows go to the devices in turn."""
    steps, size, *rest = batches.shape
    widths = [(0, 0), (0, -size % devices), *[(0, 0)] * len(rest)]
    padded = np.pad(batches, widths, constant_values=filler)
    return padded.reshape(steps, -1, devices, *rest).swapaxes(1, 2)


def capacity_of(targets: Int[np.ndarray, "batches *captions steps"]) -> Capacity:
    """The room that these batches need, rounded up so that most epochs get the same answer."""
    flat = np.sort(targets.reshape(len(targets), -1), axis=1)
    tokens = (flat != NO_WORD).sum(axis=1).max()
    words = (flat[:, 1:] != flat[:, :-1]).sum(axis=1).max() + 2  # the first word, and START
    return Capacity(_round_up(tokens, 64), _round_up(words, 8))


def _round_up(count: int, parts: int) -> int:
    """To a multiple of the smallest power of two that is over count / parts, and 16 or more."""
    unit = 16
    while unit <= count // parts:
        unit *= 2
    return max(1, math.ceil(count / unit)) * unit
