"""The fields of records at any depth: through objects, lists, and JSON inside a cell."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, repeat
from typing import Any

MAX_COLUMNS = 1_000

Record = dict[str, Any]
Keys = tuple[str, ...]
"""The way to a field, such as ("sentences", "raw")."""
Rows = list[tuple[Any, Record]]
"""Records, each with the number that messages call it by."""

_MAX_DEPTH = 8
_VALUES_SAMPLED = 50
_RECORDS_SEARCHED = 2_000  # for an object among texts
_OPENINGS = "[({ \n"
_MAX_CELL_CHARACTERS = 200_000
_LIST_OR_OBJECT = re.compile(r"""(?s)[\[({]\s*+(?:u?['"{].*)?[\])}]""")
_ITEM = re.compile(r"""(?s)('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|\})(\s++(?=['"{]))?|['"].*""")


@dataclass(eq=False)
class Field:
    """One field's values in all records. A list counts as its items."""

    keys: Keys
    owners: Sequence[Record]
    """The objects that may have its last key."""
    owner_rows: Sequence[int]
    """The index of the record that each owner is, or lies in."""
    in_list: bool = False
    """Whether a record may have several of its owners."""

    def __post_init__(self) -> None:
        key = self.keys[-1]
        self.name = ".".join(self.keys)
        items = (item for owner in self.owners if key in owner for item in items_in(owner[key]))
        self.sample = list(islice((i for i in items if i not in (None, "")), _VALUES_SAMPLED))
        cells = map(dict.get, islice(self.owners, _RECORDS_SEARCHED), repeat(key))
        self.has_objects = dict in {*map(type, self.sample), *map(type, cells)}

    @cached_property
    def _column(self) -> tuple[Sequence[int], list[Any]]:
        written: Iterator[Any] = map(dict.get, self.owners, repeat(self.keys[-1]), repeat([]))
        cells = [parse_cell(c) if type(c) is str and c[:1] in _OPENINGS else c for c in written]
        if list not in map(type, cells):
            return self.owner_rows, cells
        lists = [cell if type(cell) is list else (cell,) for cell in cells]
        rows = chain.from_iterable(map(repeat, self.owner_rows, map(len, lists)))
        return list(rows), list(chain.from_iterable(lists))

    @property
    def rows(self) -> Sequence[int]:
        """The index of each value's record."""
        return self._column[0]

    @property
    def values(self) -> list[Any]:
        return self._column[1]

    def items(self) -> Iterator[tuple[int, Any]]:
        return zip(self.rows, self.values, strict=True)

    def is_inside(self, keys: Keys) -> bool:
        return len(self.keys) > len(keys) and self.keys[: len(keys)] == keys


def find_fields(records: Sequence[Record]) -> list[Field]:
    """Each field, followed by those inside it."""
    return list(_fields_of(records, range(len(records)), (), in_list=False))


def _fields_of(
    owners: Sequence[Record], rows: Sequence[int], above: Keys, in_list: bool
) -> Iterator[Field]:
    others = sorted(set().union(*owners), key=str)
    keys = [key for key in dict.fromkeys(chain(*owners[:1], others)) if isinstance(key, str)]
    # With more keys than a table has columns, they are data and not the names of fields.
    for key in keys if len(keys) <= MAX_COLUMNS and len(above) < _MAX_DEPTH else ():
        yield (field := Field((*above, key), owners, rows, in_list))
        if field.has_objects:
            objects, own = field.values, field.rows
            if set(map(type, objects)) != {dict}:
                own = [row for row, value in field.items() if type(value) is dict]
                objects = [value for value in objects if type(value) is dict]
            yield from _fields_of(objects, own, field.keys, in_list=len(set(own)) < len(own))


def items_in(cell: Any) -> Sequence[Any]:
    """The items of a list, or else the value alone. Text that spells a list or object is read."""
    if type(cell) is str and cell[:1] in _OPENINGS:
        cell = parse_cell(cell)
    return cell if type(cell) is list else (cell,)


def parse_cell(text: str) -> Any:
    """A list or an object as JSON, Python or NumPy writes it, or else the text itself."""
    if len(text) > _MAX_CELL_CHARACTERS or not (written := _LIST_OR_OBJECT.fullmatch(text.strip())):
        return text
    with suppress(ValueError, RecursionError):
        return json.loads(written[0], strict=False)
    # NumPy writes no commas, and Python's parser would glue such items into one.
    parted = _ITEM.sub(lambda item: f"{item[1]}," if item[2] else item[0], written[0])
    errors = SyntaxError, ValueError, TypeError, RecursionError, MemoryError
    with suppress(*errors), warnings.catch_warnings(action="ignore"):
        if isinstance(value := ast.literal_eval(parted), list | tuple | dict):
            return list(value) if isinstance(value, tuple) else value
    return text


def narrowed(
    record: Record, keys: Keys, accepts: Callable[[str], Any], aligned: bool = False
) -> Record | None:
    """The record less the parts whose value at `keys` is not accepted. None if nothing is left.

    If `aligned`, a list of such values has one for each item of the equally long lists beside it.
    """
    items = items_in(record.get(keys[0])) or (None,)
    if len(keys) > 1:
        owners = (item if type(item) is dict else {} for item in items)
        parts = (narrowed(owner, keys[1:], accepts, aligned) for owner in owners)
        kept = [part for part in parts if part is not None]
        return record | {keys[0]: kept} if kept else None
    accepted = [index for index, item in enumerate(items) if accepts(as_text(item))]
    if not accepted or not aligned or len(items) == 1:
        return record if accepted else None
    lists = {key: own for key, cell in record.items() if len(own := items_in(cell)) == len(items)}
    return record | {key: [own[index] for index in accepted] for key, own in lists.items()}


def one_at_a_time(record: Record, keys: Keys) -> Iterator[Record]:
    """Copies of the record, each with only one of the objects at `keys`."""
    if not keys:
        yield record
        return
    for item in items_in(record.get(keys[0])):
        if type(item) is dict:
            yield from (record | {keys[0]: part} for part in one_at_a_time(item, keys[1:]))


def as_text(value: Any) -> str:
    """One spelling for a value, whichever format it comes from. Pandas writes 9 as 9.0."""
    text = "" if value is None else str(value).strip().casefold()
    return text.removesuffix(".0") if text[:-2].isdigit() else text


def is_set(value: Any) -> bool:
    return bool(value) and as_text(value) in ("true", "1", "yes", "y", "x")
