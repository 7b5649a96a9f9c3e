"""64-bit keys for words and phrases, the same in every corpus, process and machine.

They let n-grams be compared, counted and stored as plain arrays, with no shared vocabulary.
Among COCO's several million n-grams, the chance that any two share a key is about one in a million.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int64, UInt8, UInt64
from numpy import ndarray

from data_tools.metrics.compiling import compiled

_SPACE = ord(" ")


def word_keys(words: Sequence[str]) -> UInt64[ndarray, " words"]:
    encoded = [word.encode(errors="surrogatepass") for word in words]
    lengths = np.array([len(word) for word in encoded], np.int64)
    ends = np.cumsum(lengths)
    return phrase_keys(np.frombuffer(b"".join(encoded), np.uint8), ends - lengths, ends)


@compiled
def phrase_keys(
    text: UInt8[ndarray, " bytes"], starts: Int64[ndarray, " n"], ends: Int64[ndarray, " n"]
) -> UInt64[ndarray, " n"]:
    """The key of each `text[start:end]`, whose words are set apart by single spaces."""
    keys = np.empty(len(starts), np.uint64)
    for phrase in range(len(starts)):
        before = word = np.uint64(0)
        for position in range(starts[phrase], ends[phrase]):
            if text[position] == _SPACE:
                before, word = _joinable(before + word), np.uint64(0)
            else:
                word = _scramble(word + np.uint64(text[position]) + np.uint64(1))
        keys[phrase] = before + word
    return keys


@compiled
def extend(phrases: UInt64[ndarray, " n"], words: UInt64[ndarray, " n"]) -> UInt64[ndarray, " n"]:
    """The key of each phrase with one more word at its end."""
    keys = np.empty_like(phrases)
    for index in range(len(keys)):
        keys[index] = _joinable(phrases[index]) + words[index]
    return keys


@compiled
def _joinable(key: np.uint64) -> np.uint64:
    # Inverted first, so that no word's key is also the start of a longer phrase's.
    return _scramble(~key)


@compiled
def _scramble(key: np.uint64) -> np.uint64:
    """SplitMix64's finaliser: one to one, and each bit of the input reaches all of the output."""
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))


def distinct(keys: UInt64[ndarray, " n"]) -> UInt64[ndarray, " distinct"]:
    """As `np.unique`, whose hash table is several times slower than sorting on such keys."""
    keys = np.sort(keys)
    return np.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])


def find(table: UInt64[ndarray, " m"], keys: UInt64[ndarray, " n"]) -> Int64[ndarray, " n"]:
    """Each key's place in a sorted table, or -1."""
    if len(table) == 0:
        return np.full(len(keys), -1, np.int64)
    places = np.searchsorted(table, keys).clip(max=len(table) - 1)
    return np.where(table[places] == keys, places, -1)
