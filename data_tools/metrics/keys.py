"""64-bit keys for words and phrases, the same in every corpus, process and machine.

They let n-grams be compared, counted and stored as plain arrays, with no shared vocabulary.
Among COCO's several million n-grams, the chance that any two share a key is about one in a million.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int64, UInt64
from numpy import ndarray

SPACE = ord(" ")


def word_keys(words: Sequence[str]) -> UInt64[ndarray, " words"]:
    """Text with single spaces gets the key of that phrase."""
    encoded = [word.encode(errors="surrogatepass") for word in words]
    lengths = np.array([len(word) for word in encoded], np.int64)
    text, starts = np.frombuffer(b"".join(encoded), np.uint8), np.cumsum(lengths) - lengths
    (before, last), left = np.zeros((2, len(words)), np.uint64), np.arange(len(words))
    for offset in range(lengths.max(initial=0)):
        left = left[lengths[left] > offset]
        byte = text[starts[left] + offset]
        ended = left[byte == SPACE]
        before[ended] = scramble(~(before[ended] + last[ended]))
        last[left] = scramble(last[left] + byte + np.uint64(1))
        last[ended] = 0
    return before + last


def extend(phrases: UInt64[ndarray, " n"], words: UInt64[ndarray, " n"]) -> UInt64[ndarray, " n"]:
    """The key of each phrase with one more word at its end."""
    # Inverted first, so that no word's key is also the start of a longer phrase's.
    return scramble(~phrases) + words


def scramble(key: UInt64[ndarray, "*n"]) -> UInt64[ndarray, "*n"]:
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
