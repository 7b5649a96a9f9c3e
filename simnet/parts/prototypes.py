"""Prototypes: the mean directions of groups of vectors, of which none may stand for only a few."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float32, Int, Int8, Int32

from data_tools.quadruples.clustering import centres, unit_length
from simnet.parts.roles import FEWEST_IMAGES_TO_SHARE, Vectors

_BLOCK = 4096
_CANDIDATES = 48  # of a row, for its group


class Prototypes(NamedTuple):
    directions: Float32[np.ndarray, "prototypes width"]
    members: Int32[np.ndarray, " prototypes"]
    """How many different vectors each is the mean of."""

    @classmethod
    def fit(cls, rows: Vectors, most: int) -> "Prototypes":
        """By k-means of unit-length rows. They are fit to be shared."""
        rows = np.unique(rows, axis=0)  # the mean of a vector's copies would be that vector
        found = centres(rows, most)
        blocks = np.split(rows, range(_BLOCK, len(rows), _BLOCK))
        nearest = np.concatenate([(block @ found.T).argmax(axis=1) for block in blocks])
        sums, members = np.zeros_like(found), np.bincount(nearest, minlength=len(found))
        np.add.at(sums, nearest, rows)
        return cls.merged(sums[members > 0], members[members > 0])

    @classmethod
    def merged(cls, sums: Vectors, members: Int[np.ndarray, " groups"]) -> "Prototypes":
        """Join each small group to another, until all are large enough. That may leave none."""
        sums, members, directions = sums.copy(), members.astype(np.int32), unit_length(sums)
        while len(small := np.flatnonzero((members > 0) & (members < FEWEST_IMAGES_TO_SHARE))):
            one = small[members[small].argmin()]
            size, members[one] = members[one], 0
            if not members.any():
                break
            # Ward's cost, which prefers a small partner, so that no group swallows the rest.
            costs = (1.001 - directions @ directions[one]) * members / (members + size)
            other = np.where(members > 0, costs, np.inf).argmin()
            sums[other] += sums[one]
            members[other] += size
            directions[other] = unit_length(sums[other][None])[0]
        return cls(directions[members > 0], members[members > 0])


def tight_groups(rows: Vectors) -> Int[np.ndarray, " rows"]:
    """Each unit-length row's group. Groups are as small as may be shared, and k-means' are larger.

    The loneliest rows choose first, since they have the fewest good partners.
    """
    size, count = FEWEST_IMAGES_TO_SHARE, min(_CANDIDATES, len(rows))
    nearest, nearness = np.empty((len(rows), count), int), np.empty((len(rows), count))
    for start in range(0, len(rows), _BLOCK // 8):
        some = slice(start, start + _BLOCK // 8)
        cosines = rows[some] @ rows.T
        nearest[some] = np.argpartition(-cosines, count - 1)[:, :count]
        nearness[some] = np.take_along_axis(cosines, nearest[some], axis=1)
    nearest = np.take_along_axis(nearest, np.argsort(-nearness), axis=1)
    groups, sums = np.full(len(rows), -1), list[np.ndarray]()
    for row in np.argsort(np.sort(nearness)[:, -min(size, count)]):
        free = nearest[row][groups[nearest[row]] < 0][:size]
        if groups[row] < 0 and len(free) == size:
            groups[free] = len(sums)
            sums.append(rows[free].sum(axis=0))
    left = groups < 0
    groups[left] = (rows[left] @ unit_length(np.stack(sums)).T).argmax(axis=1)
    return groups


def as_bytes(rows: Vectors) -> Int8[np.ndarray, "rows width"]:
    """Where only the rows' directions count, a byte is enough for each number."""
    return np.rint(127 * rows / np.abs(rows).max(axis=1, keepdims=True).clip(1e-9)).astype(np.int8)
