"""Telling which of a table's columns, or of a JSON record's keys, hold what."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from data_tools.datasets.findings import NoCaptionsError, enumerate_cases
from data_tools.datasets.records import DataSource
from data_tools.errors import InputError

# Patterns for names in lower case without separators, the most telling first.
_IMAGE_NAMES = (
    r"(image|img|photo|picture)s?(file)?(name|path)?|file(name)?s?",
    r"(file)?path",
    r"(image|img|photo|picture)(id|url)",
)
_CAPTION_NAMES = (
    r"(image)?captions?(text)?\d*",
    r"(text|comment|description|sentence|reference|alttext|raw)s?\d*",
    r"conversations?|messages",
)
_SPLIT_NAMES = (r"split(name)?", r"subset|partition")
_FLAG_NAMES = (r"(is)?(rejected|precanned|spam|discarded)",)


@dataclass(frozen=True)
class Columns:
    image: int
    captions: tuple[int, ...]
    split: int | None = None
    flags: tuple[int, ...] = ()
    """Those that say whether a caption is to be left out."""


def image_keys(keys: Iterable[str], wanted: str | None = None) -> list[str]:
    return _keys(tuple(keys), wanted, _IMAGE_NAMES)


def caption_keys(keys: Iterable[str], wanted: str | None = None) -> list[str]:
    return _keys(tuple(keys), wanted, _CAPTION_NAMES)


def split_keys(keys: Iterable[str]) -> list[str]:
    return _keys(tuple(keys), None, _SPLIT_NAMES)


def flag_keys(keys: Iterable[str]) -> list[str]:
    return _keys(tuple(keys), None, _FLAG_NAMES)


def names_both_columns(header: Sequence[str], source: DataSource) -> bool:
    return bool(
        _candidates(header, source.image_column, _IMAGE_NAMES)
        and _candidates(header, source.caption_column, _CAPTION_NAMES)
    )


def choose_columns(header: Sequence[str], source: DataSource, where: str) -> Columns:
    """Find the columns by their names, or say which flag would settle it."""
    images = _candidates(header, source.image_column, _IMAGE_NAMES)
    captions = _candidates(header, source.caption_column, _CAPTION_NAMES)
    splits = _candidates(header, None, _SPLIT_NAMES)

    doubts = []
    if len(images) != 1:
        doubts.append(_doubt("image", source.image_column, images))
    if len(captions) != 1 and not _is_numbered_series([header[index] for index in captions]):
        doubts.append(_doubt("caption", source.caption_column, captions))
    if len(splits) > 1:
        doubts.append("Several columns name a split: keep one.")
    if not doubts and images[0] in captions:
        doubts.append("--image-column and --caption-column must be two different columns.")
    if doubts:
        names = enumerate_cases([repr(name.strip()[:40]) for name in header], most=12)
        error = InputError if images and captions else NoCaptionsError
        raise error(f"{where}: the columns are {names or 'none'}. {' '.join(doubts)}")
    flags = _candidates(header, None, _FLAG_NAMES)
    return Columns(images[0], tuple(captions), splits[0] if splits else None, tuple(flags))


def _keys(keys: tuple[str, ...], wanted: str | None, patterns: tuple[str, ...]) -> list[str]:
    return [keys[index] for index in _candidates(tuple(map(str, keys)), wanted, patterns)]


def _candidates(header: Sequence[str], wanted: str | None, patterns: Sequence[str]) -> list[int]:
    if wanted is not None:
        exact = [index for index, name in enumerate(header) if name.strip() == wanted]
        return exact or [i for i, name in enumerate(header) if plain(name) == plain(wanted)]
    names = [plain(name.partition("(")[0]) for name in header]  # as in "Caption (English)"
    for pattern in patterns:
        if found := [index for index, name in enumerate(names) if re.fullmatch(pattern, name)]:
            return found
    return []


@lru_cache(1024)  # records repeat their keys
def plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _is_numbered_series(names: Sequence[str]) -> bool:
    """Whether these are such as caption_1 to caption_5, which all hold captions."""
    distinct = {plain(name) for name in names}
    return len(distinct) == len(names) and len({n.rstrip("0123456789") for n in distinct}) == 1


def _doubt(content: str, wanted: str | None, candidates: Sequence[int]) -> str:
    if candidates:
        return f"Several could hold the {content}s: choose one with --{content}-column."
    if wanted is not None:
        return f"--{content}-column {wanted} is not among them."
    return f"Name the one that holds the {content}s with --{content}-column."
