"""Meteor's table of five million paraphrases, prepared once into a file that needs no parsing."""

import gzip
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int64, UInt8, UInt64
from numpy import ndarray

from data_tools.errors import InputError
from data_tools.io.progress import say
from data_tools.io.storage import cache_dir
from data_tools.io.tensor_files import read_tensors, write_tensors
from data_tools.metrics import keys
from data_tools.metrics.compiling import compiled
from data_tools.metrics.meteor.word_lists import meteor_file

LONGEST_PHRASE = 7
_CACHE_VERSION = 1
_BLOCK_BYTES = 1 << 24
_scramble: Any = compiled(keys.scramble)


def paraphrases_among(phrases: UInt64[ndarray, " phrases"]) -> UInt64[ndarray, "2 pairs"]:
    """The entries whose two sides are both among these sorted keys, grouped by their first side."""
    sources, targets = _table(cache_dir() / "meteor" / "paraphrases.safetensors")
    starts = np.searchsorted(sources, phrases, side="left")
    sizes = np.searchsorted(sources, phrases, side="right") - starts
    rows = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
    rows = rows[keys.find(phrases, targets[rows]) >= 0]
    return np.stack([sources[rows], targets[rows]])


@cache
def _table(path: Path) -> UInt64[ndarray, "2 pairs"]:
    try:
        return read_tensors(path, _CACHE_VERSION)[0]["pairs"]
    except InputError:  # not made yet, or it fails its checksum
        say("Preparing Meteor's paraphrase table. This is done once.")
    table = _read(meteor_file("data/paraphrase-en.gz"))
    write_tensors(path, {"pairs": table}, _CACHE_VERSION)
    return table


def _read(path: Path) -> UInt64[ndarray, "2 pairs"]:
    blocks = []
    with gzip.open(path) as file:
        while block := file.read(_BLOCK_BYTES) + file.readline():
            text = np.frombuffer(block, np.uint8)
            ends = np.flatnonzero(text == ord("\n"))
            blocks.append(phrase_keys(text, np.append(0, ends[:-1] + 1), ends))
    # An entry is three lines: a probability that Meteor ignores, a phrase, and its paraphrase.
    _, sources, targets = np.concatenate(blocks).reshape(-1, 3).T
    order = np.argsort(sources, kind="stable")  # the table's order settles ties in the alignment
    return np.stack([sources[order], targets[order]])


@compiled
def phrase_keys(
    text: UInt8[ndarray, " bytes"], starts: Int64[ndarray, " n"], ends: Int64[ndarray, " n"]
) -> UInt64[ndarray, " n"]:
    """`keys.word_keys` of each `text[start:end]`, at the speed that the table's size needs."""
    found = np.empty(len(starts), np.uint64)
    for phrase in range(len(starts)):
        before = word = np.uint64(0)
        for position in range(starts[phrase], ends[phrase]):
            if text[position] == keys.SPACE:
                before, word = _scramble(~(before + word)), np.uint64(0)
            else:
                word = _scramble(word + np.uint64(text[position]) + np.uint64(1))
        found[phrase] = before + word
    return found
