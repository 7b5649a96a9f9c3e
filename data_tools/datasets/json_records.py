"""Records, from JSON or Parquet: objects that each name an image and its captions."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from data_tools.datasets.annotations import Annotations
from data_tools.datasets.cells import images_in_conversation
from data_tools.datasets.columns import Columns, choose_columns, image_keys, names_both_columns
from data_tools.datasets.records import Split
from data_tools.datasets.split_columns import find_split_key
from data_tools.datasets.splits import as_split
from data_tools.io.text_files import parse_json


def json_lines(text: str, path: Path) -> Iterator[tuple[str, object]]:
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            yield f"line {number}", parse_json(line.removeprefix("\ufeff"), path, number)


def read_records(
    records: Sequence[tuple[str, object]], annotations: Annotations, split: Split | None = None
) -> None:
    """Read pairs of a place and a record. `split` holds for those that name none."""
    source = annotations.source
    objects = [record for _, record in records if isinstance(record, dict)]
    if objects and "messages" in objects[0] and not image_keys(objects[0], source.image_column):
        for chat in objects:
            chat["image"] = images_in_conversation(chat.get("messages"))
    if objects and not any(names_both_columns(keys, source) for keys in set(map(tuple, objects))):
        place = next(place for place, record in records if record is objects[0])
        choose_columns(list(objects[0]), source, f"{annotations.path}, {place}")
    split_key = None if split else find_split_key(objects, annotations)

    columns_by_keys: dict[tuple[str, ...], Columns | None] = {}
    for place, record in records:
        if not isinstance(record, dict):
            annotations.refuse('a record is not like {"image": "a.jpg", "caption": "…"}', place)
            continue
        if (keys := tuple(record)) not in columns_by_keys:
            where, fits = f"{annotations.path}, {place}", names_both_columns(keys, source)
            columns_by_keys[keys] = choose_columns(keys, source, where) if fits else None
        own_split = record.get(split_key) if split_key else split
        if columns := columns_by_keys[keys]:
            annotations.add_row(place, list(record.values()), columns, own_split)
        elif as_split(own_split) == "test" and (names := image_keys(keys, source.image_column)):
            annotations.add_image(place, record[names[0]], own_split)  # its captions are withheld
        else:
            annotations.refuse("a record lacks its image or its caption (add it)", place)
