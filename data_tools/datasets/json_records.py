"""Plain JSON: a record on each line, a list of records, or captions keyed by their image."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from data_tools.datasets.annotations import Annotations
from data_tools.datasets.columns import Columns, choose_columns, names_both_columns
from data_tools.datasets.records import DataSource
from data_tools.io.text_files import parse_json


def json_lines(text: str, path: Path) -> Iterator[tuple[str, object]]:
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            yield f"line {number}", parse_json(line.removeprefix("\ufeff"), path, number)


def read_records(
    records: Iterable[tuple[str, object]], annotations: Annotations, source: DataSource
) -> None:
    """Read pairs of a place and a record. A record has one caption, or a list of them."""
    columns_by_keys: dict[tuple[str, ...], Columns] = {}
    for place, record in records:
        if not isinstance(record, dict):
            annotations.refuse('a record is not like {"image": "a.jpg", "caption": "…"}', place)
            continue
        keys, values = tuple(record), list(record.values())
        if keys not in columns_by_keys:
            if columns_by_keys and not names_both_columns(keys, source):
                annotations.refuse("a record lacks its image or its caption (add it)", place)
                continue
            columns_by_keys[keys] = choose_columns(keys, source, f"{annotations.path}, {place}")
        columns = columns_by_keys[keys]
        split = None if columns.split is None else values[columns.split]
        image = values[columns.image]
        entry = annotations.add_image(place, image, split)
        if type(image) is int:
            entry.ids.add(image)
        for value in (values[index] for index in columns.captions):
            for caption in value if isinstance(value, list) else [value]:
                annotations.add_caption(place, entry, caption)


def read_captions_by_image(document: dict[str, list[str]], annotations: Annotations) -> None:
    for number, (image, captions) in enumerate(document.items(), start=1):
        place = f"item {number}"
        entry = annotations.add_image(place, image)
        for caption in captions:
            annotations.add_caption(place, entry, caption)
