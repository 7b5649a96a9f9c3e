"""Text, JSON and CSV files, with messages that name the file, the position and the remedy."""

import codecs
import csv
import gzip
import io
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from data_tools.errors import InputError
from data_tools.io.shards import file_size, open_file
from data_tools.io.storage import atomic_write

MAX_FILE_BYTES = 2 * 1024**3
MAX_LINES = 20_000_000
MAX_VALUES = 100_000_000

_SHORTEN = "Give a part of it."

# Not strict: a tab or a line break typed inside a string has only one meaning.
_JSON = json.JSONDecoder(strict=False)
_JSON_LINES = (".jsonl", ".ndjson", ".jsonlines")
_STARTS_LIKE_JSON = re.compile(r'\s*+\[?\s*+\{\s*+"')
_OBJECT_ON_EACH_LINE = re.compile(r"\s*+\{.*\}[ \t]*+\n\s*+\{")
_ENCODING_REMEDY = (
    "Save it as UTF-8, or name its encoding if all of the data has it, as in --encoding cp1252 or "
    "--encoding utf-16."
)


class EncodingError(InputError):
    """A file is not in the encoding that was asked for."""

    def __init__(self, place: str, fault: str, remedy: str) -> None:
        super().__init__(place, fault, remedy)
        self.fault, self.remedy = fault, remedy

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.fault}. {self.remedy}"


def read_text(
    path: Path, encoding: str = "utf-8", remedy: str = _ENCODING_REMEDY, max_lines: int = MAX_LINES
) -> str:
    """The file's text, without a byte-order mark and with every line ending as a line feed.

    A file whose name ends in .gz is unpacked.
    """
    try:
        _check_size(path, max_lines)
        with _unpacked(path) as file, io.TextIOWrapper(file, encoding) as decoded:
            text = decoded.read()
            if not text.isascii() and not codecs.lookup(encoding).name.startswith("utf"):
                file.seek(0)
                _refuse_utf8(path, file.read(), text, encoding)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(
            f"{path} can't be unpacked ({error}). Fetch it again or, if it is plain text, take "
            ".gz off its name."
        ) from error
    except OSError as error:
        raise InputError(f"{path} can't be read ({error.strerror}). Check the path.") from error
    except LookupError as error:
        raise InputError(f"--encoding {encoding} is unknown. Try utf-8 or cp1252.") from error
    except UnicodeError as error:
        line = ""
        if isinstance(error, UnicodeDecodeError):
            line = ", line " + str(error.object.count(b"\n", 0, error.start) + 1)
        raise EncodingError(f"{path}{line}", f"not {encoding} text", remedy) from error
    if "\0" in text:
        raise EncodingError(str(path), f"not {encoding} text, as it has zero bytes", remedy)
    return text.removeprefix("\ufeff")


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def _unpacked(path: Path) -> Iterator[IO[bytes]]:
    with open_file(path) as file:
        yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if is_gzipped(path) else file


def _refuse_utf8(path: Path, content: bytes, text: str, encoding: str) -> None:
    """An encoding such as cp1252 takes any bytes, and would turn UTF-8's "é" into "Ã©"."""
    # In an encoding with several bytes to a letter, a short line can be valid UTF-8 by chance.
    parts = content.splitlines() if len(text) >= len(content) - content.count(b"\r") else [content]
    for number, part in enumerate(parts, start=1):
        if not part.isascii() and part.decode(errors="ignore").encode() == part:
            raise EncodingError(
                f"{path}, line {number}" if len(parts) > 1 else str(path),
                f"UTF-8 text, which --encoding {encoding} would garble",
                "Leave the flag out, and save any other text as UTF-8 too.",
            )


def _check_size(path: Path, max_lines: int) -> None:
    """Count without holding the text. Each line or value takes far more memory than its bytes."""
    size = file_size(path)
    if size <= MAX_FILE_BYTES and (is_gzipped(path) or size > max_lines):
        size = feeds = returns = values = 0
        with _unpacked(path) as file:
            while size <= MAX_FILE_BYTES and (chunk := file.read(2**20)):
                size += len(chunk)
                codes = np.frombuffer(chunk, np.uint8)
                counts = [int(np.count_nonzero(codes == code)) for code in b"\n\r\t,;|"]
                feeds, returns = feeds + counts[0], returns + counts[1]
                values += sum(counts)
                if max(feeds, returns) > max_lines:
                    raise InputError(f"{path} is past the limit of {max_lines:,} lines. {_SHORTEN}")
                if values > MAX_VALUES:
                    raise InputError(
                        f"{path} is past the limit of {MAX_VALUES:,} cells or values. {_SHORTEN}"
                    )
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of 2 GiB for a text file. {_SHORTEN}")


def is_json(text: str, suffix: str) -> bool:
    """Whether a file is a JSON document or JSON Lines, by its name or else by how it starts."""
    return suffix in (".json", *_JSON_LINES) or _STARTS_LIKE_JSON.match(text) is not None


def is_json_lines(text: str, suffix: str) -> bool:
    is_one_list = re.match(r"\s*\[", text) is not None
    has_lines = text.find("\n", 0, -1) >= 0  # or the pattern would search all of a document
    return (suffix in _JSON_LINES and not is_one_list) or bool(
        has_lines and _OBJECT_ON_EACH_LINE.match(text)
    )


def json_lines(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """Each line's number and value."""
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            yield number, parse_json(line.removeprefix("\ufeff"), path, number)


def read_json(path: Path, encoding: str = "utf-8") -> Any:
    return parse_json(read_text(path, encoding), path)


def parse_json(text: str, path: Path, first_line: int = 1, unique_keys: bool = False) -> Any:
    """Parse `text`, which starts at `first_line` of `path`."""

    def checked(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{path}: the key {key[:200]!r} is repeated. Keep one.")
        return found

    try:
        return (
            json.loads(text, strict=False, object_pairs_hook=checked)
            if unique_keys
            else _JSON.decode(text)
        )
    except InputError:
        raise
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {first_line + error.lineno - 1}, column {error.colno}: not valid JSON "
            f"({error.msg.removesuffix(' at')}). Mend it there, or fetch the file again if it "
            "was cut short."
        ) from error
    except RecursionError as error:
        raise InputError(
            f"{path}, from line {first_line}: the JSON is nested too deeply. "
            "Captions need five levels at most."
        ) from error
    except ValueError as error:
        raise InputError(
            f"{path}, from line {first_line}: a number has thousands of digits. Quote it."
        ) from error


_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def csv_line(cells: Iterable[Any]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    csv.writer(line := io.StringIO()).writerow(
        f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
        for cell in cells
    )
    return line.getvalue().removesuffix("\r\n")


def csv_text(cell: str) -> str:
    """The text that `csv_line` was given for a cell."""
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(_FORMULA_STARTS) else cell


def write_table(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    with atomic_write(path) as file:
        file.writelines(f"{csv_line(row)}\n".encode() for row in rows)
