"""Finding the fields that state the records' splits."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from data_tools.datasets.columns import SPLIT, fields_named, plain
from data_tools.datasets.fields import Field, as_text, is_set
from data_tools.datasets.findings import Findings
from data_tools.datasets.records import DataSource
from data_tools.datasets.splits import as_split, split_called
from data_tools.errors import InputError

_SUGGESTS_A_SPLIT = re.compile(
    r".*split.*|(data)?set(name|type)?|k?fold(id)?|phase|usage|(is|in)?(train|val|valid|test)(ing|set)?"
)
_UNSET = ("", "false", "0", "no", "n")
_NUMBERED = {"0": "train", "1": "val", "2": "test"}
# Alone, these may say that the picture shows a train, or that the row is sound.
_UNCLEAR_ALONE = ("train", "valid", "isvalid")


def stated_splits(
    fields: Sequence[Field], source: DataSource, path: Path, findings: Findings
) -> Iterable[tuple[int, Any]]:
    """Records' indices with their splits, as they are written.

    They are in a field called split, or else in one of splits' names, or else in one for each.
    """
    named = fields_named(fields, SPLIT)
    if len(named) > 1 and len(named[0].keys) == 1:
        raise InputError(f"{path}: several columns name a split. Keep one.")
    if named and all(map(as_split, named[0].sample)):
        return named[0].items()
    if named and len(named[0].keys) == 1:
        counts = Counter(map(as_text, named[0].values))
        if counts.keys() != _NUMBERED.keys() or 2 * counts["0"] <= counts.total():
            return named[0].items()
        findings.warn(f"{path}: the splits 0, 1 and 2 are read as", "train, val and test")
        return ((row, _NUMBERED[as_text(value)]) for row, value in named[0].items())

    doubted = []
    for field in (field for field in fields if field.sample and not field.has_objects):
        if as_split(field.sample[0]):
            kinds = {as_split(value) for value in field.values if value not in (None, "")}
            if len(kinds) > 1 and None not in kinds and not source.literal:
                return field.items()
            doubted += [field] * (len(kinds - {None}) > 1)
        elif _SUGGESTS_A_SPLIT.fullmatch(plain(field.keys[-1])):
            doubted += [field] * (len(set(map(as_text, field.values))) > 1)
    if not (source.literal or source.keep_copies) and (marked := _one_for_each_split(fields)):
        return marked
    for field in doubted:
        fault = (
            "a column looks like a split, but isn't used (call it split, with train, val or test)"
        )
        findings.doubt_splits(f"{path}: {fault}", repr(field.name[:40]))
    return ()


def _one_for_each_split(fields: Sequence[Field]) -> list[tuple[int, str]]:
    """From fields such as is_test, which are true or false."""
    marks = {
        field: split
        for field in fields
        if (split := split_called(re.sub("^(is|in|for)", "", plain(field.keys[-1]))))
        and all(is_set(value) or as_text(value) in _UNSET for value in field.values)
    }
    marked = [(row, marks[f]) for f in marks for row, value in f.items() if is_set(value)]
    unmarked = {row for field in marks for row in field.rows} - {row for row, _ in marked}
    is_unclear = any(plain(field.keys[-1]) in _UNCLEAR_ALONE for field in marks)
    if len(marks) == 1 and (is_unclear or not (marked and unmarked)):
        return []
    # A record without a mark is in a split that has no field.
    rest = [split for split in ("train", "test", "val") if split not in marks.values()][:1]
    return marked + [(row, split) for row in unmarked for split in rest]
