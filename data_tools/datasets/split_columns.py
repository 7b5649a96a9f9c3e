"""Finding the column or key that holds the splits, by its name or else by its values."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from data_tools.datasets.annotations import Annotations
from data_tools.datasets.columns import plain, split_keys
from data_tools.datasets.splits import as_split

_SUGGESTS_A_SPLIT = re.compile(
    r".*split.*|(data)?set(name|type)?|k?fold(id)?|phase|usage|(is|in)?(train|val|valid|test)(ing|set)?"
)


def suggests_a_split(name: str) -> bool:
    return bool(_SUGGESTS_A_SPLIT.fullmatch(plain(name)) or split_keys([name]))


def find_split_key(records: Sequence[dict[str, Any]], annotations: Annotations) -> str | None:
    keys = list(dict.fromkeys(key for each in (*records[:1], *records[-1:]) for key in each))
    index = find_split_column(keys, lambda n: (each.get(keys[n]) for each in records), annotations)
    return None if index is None else keys[index]


def find_split_column(
    header: Sequence[str], values_of: Callable[[int], Iterable[object]], annotations: Annotations
) -> int | None:
    if named := split_keys(header):
        return header.index(named[0])
    for index, name in enumerate(header):
        if _names_several_splits(values_of(index)):
            if not annotations.source.literal:
                return index
            annotations.findings.note_literal(f"the splits in the column {name!r} are not used")
            return None
    for index, name in enumerate(header):
        first = next(iter(values_of(index)), None)
        if (suggests_a_split(name) and len(set(map(str, values_of(index)))) > 1) or (
            as_split(first) and len(set(map(as_split, values_of(index))) - {None}) > 1
        ):
            fault = "a column looks like a split, but isn't used (write train, val or test in it)"
            annotations.findings.doubt_splits(f"{annotations.path}: {fault}", repr(name[:40]))
    return None


def _names_several_splits(values: Iterable[object]) -> bool:
    splits = set()
    for value in values:
        if split := as_split(value):
            splits.add(split)
        elif value not in (None, ""):
            return False
    return len(splits) > 1
