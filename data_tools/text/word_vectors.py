"""Word vectors in the text formats of GloVe, word2vec and fastText."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain, takewhile
from pathlib import Path

import numpy as np
from jaxtyping import Float32

from data_tools.errors import InputError

MAX_LINE_CHARACTERS = 1_000_000

_WORD2VEC_HEADER = re.compile(r"\d{1,12}\s+(\d{1,6})")  # the number of words, and their width
# Not `str.split`: published files have tokens that are a no-break space, or another such blank.
_GAP = re.compile(r"[ \t]+")
_NUMBER = re.compile(r"(?i)[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?|nan|inf)")


def read_word_vectors(
    path: Path, wanted_words: Iterable[str]
) -> dict[str, Float32[np.ndarray, " width"]]:
    """The vectors of those wanted words that the file has. Of a repeated word, the first counts.

    A line is a token and then its numbers. The token may hold spaces, so the numbers are counted
    from the end. Files run to gigabytes: they are streamed, and only wanted lines are parsed.
    """
    lines = _lines(path)
    first = next(lines, (1, ""))
    if header := _WORD2VEC_HEADER.fullmatch(first[1]):
        width, rows = int(header[1]), lines
    else:
        width = len(list(takewhile(_NUMBER.fullmatch, _GAP.split(first[1])[:0:-1])))
        rows = chain([first], lines)
    if width == 0:
        raise InputError(
            f"{path}, line {first[0]}: expected a word and its numbers, as in 'fox 0.1 0.2'. "
            "Give vectors in GloVe's or word2vec's text format."
        )

    wanted = set(wanted_words)
    starts = {word.partition(" ")[0] for word in wanted}
    vectors = {}
    for number, line in rows:
        if unicodedata.normalize("NFC", _GAP.split(line, maxsplit=1)[0]) not in starts:
            continue
        fields = _GAP.split(line)
        cut = max(1, len(fields) - width)
        word, numbers = unicodedata.normalize("NFC", " ".join(fields[:cut])), fields[cut:]
        if word in wanted and word not in vectors:
            vectors[word] = _vector(numbers, width, f"{path}, line {number}")
    return vectors


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            bounded = iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), "")
            for number, line in enumerate(bounded, start=1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{path}, line {number}: past the limit of {MAX_LINE_CHARACTERS:,} "
                        "characters. Give a text file with one word on each line."
                    )
                if not line.isspace():
                    yield number, line.strip(" \t\n")
    except OSError as error:
        raise InputError(f"{path} can't be read ({error.strerror}). Check the path.") from error
    except UnicodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text. Unpack it, or convert binary vectors to the text format."
        ) from error


def _vector(numbers: list[str], width: int, where: str) -> Float32[np.ndarray, " width"]:
    if len(numbers) == width and all(map(_NUMBER.fullmatch, numbers)):
        vector = np.array([float(number) for number in numbers])
        if np.all(np.abs(vector) <= np.finfo(np.float32).max):
            return vector.astype(np.float32)
    raise InputError(
        f"{where}: expected {width} finite numbers after the word. Mend the line, or fetch the "
        "file again if it was cut short."
    )
