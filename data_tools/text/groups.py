"""Captions without photographs: the captions of one scene on each line, or a single caption."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

from data_tools.datasets import Example
from data_tools.datasets.marks import without_marks
from data_tools.errors import InputError
from data_tools.io.progress import warn
from data_tools.io.text_files import parse_json, read_text

MAX_CHARACTERS = 2000
MAX_LINES = 5_000_000

_KEYS = ("captions", "caption", "text")


def read_groups(path: Path, encoding: str = "utf-8") -> list[Example]:
    """Each group as an example that has no image, and is named after its line."""
    lines = read_text(path.expanduser(), encoding, max_lines=MAX_LINES).split("\n")
    first = next((line.strip() for line in lines if line.strip()), "")
    if {".csv", ".tsv"} & {*path.suffixes} or first in ("[", "{") or first.startswith("[{"):
        raise InputError(
            f"{path} is a table or one JSON document, and --text reads line by line. Write a "
            'caption on each line, or JSON such as {"captions": ["A dog runs.", "A pet"]}.'
        )
    groups, is_json = [], first.startswith(("{", '["')) or ".jsonl" in path.suffixes
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        found = _captions(parse_json(line, path, number), path, number) if is_json else [line]
        if max(map(len, found), default=0) > MAX_CHARACTERS:
            raise InputError(
                f"{path}, line {number}: a caption has over {MAX_CHARACTERS:,} characters. "
                "Put each sentence on a line of its own."
            )
        if captions := tuple(" ".join(text.split()) for text in found if _words(text)):
            name = f"{path.name}, line {number}"
            groups.append(Example(name, name, None, "train", captions))
    if not groups:
        raise InputError(f"{path} holds no captions. Write one on each line.")
    bare, faults = without_marks([text for group in groups for text in group.captions])
    for fault, shown in faults.items():
        warn(f"{path}: {fault}: {shown}")
    if not faults:
        return groups
    texts = iter(bare)
    kept = [(group, tuple(filter(_words, islice(texts, len(group.captions))))) for group in groups]
    return [replace(group, captions=captions) for group, captions in kept if captions]


def _captions(record: object, path: Path, line: int) -> list[str]:
    if isinstance(record, dict):
        record = next((record[key] for key in _KEYS if key in record), None)
    captions = [record] if isinstance(record, str) else record
    if not isinstance(captions, list) or not all(isinstance(text, str) for text in captions):
        raise InputError(
            f'{path}, line {line}: there is no text or list of texts under "captions". '
            'Write each line as {"captions": ["A dog runs.", "A pet"]}.'
        )
    return captions


def _words(caption: str) -> tuple[str, ...]:
    words = ("".join(filter(str.isalnum, word)) for word in caption.casefold().split())
    return tuple(filter(None, words))
