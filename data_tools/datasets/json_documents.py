"""Finding the records in a JSON document, however it is nested or keyed."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import Any

from data_tools.datasets.annotations import Annotations, Records, as_id
from data_tools.datasets.columns import (
    CAPTION,
    IMAGE,
    could_be_caption,
    fields_named,
    keys_named,
    names_both_columns,
)
from data_tools.datasets.fields import MAX_COLUMNS, Keys, Record, find_fields
from data_tools.datasets.findings import NoCaptionsError, enumerate_cases
from data_tools.datasets.image_files import is_image_name
from data_tools.datasets.records import DataSource
from data_tools.datasets.splits import split_called, split_in_name
from data_tools.datasets.tables import read_rows
from data_tools.errors import InputError

_MAX_DEPTH = 4
_ITEMS_SAMPLED = 30


def read_objects(
    numbered: Iterable[tuple[int, object]], annotations: Annotations, place: str, **known: Any
) -> None:
    """`known` is what the format says of its `Records`."""
    rows = []
    for number, item in numbered:
        if isinstance(item, dict):
            rows.append((number, item))
        else:
            fault = 'a record is not like {"image": "a.jpg", "caption": "…"}'
            annotations.refuse(fault, place.format(number))
    annotations.add(Records(rows, place, **known))


def read_document(document: Any, annotations: Annotations, keys: Keys = ()) -> None:
    """`keys` lead to this part of the file."""
    under = f" under {'.'.join(keys)[:80]!r}".replace("{", "{{").replace("}", "}}") if keys else ""

    def read(items: Iterable[object], **known: Any) -> None:
        read_objects(enumerate(items, 1), annotations, "item {}" + under, **known)

    if isinstance(document, list):
        if any(isinstance(item, dict) for item in document):
            return read(document)
        if document and not keys and all(isinstance(row, list) for row in document):
            return read_rows(document, annotations)
    if not isinstance(document, dict) or not document or len(keys) > _MAX_DEPTH:
        raise _unknown_layout(document, annotations)

    # With more keys than a table has columns, they can only be images or rows.
    few = document if len(document) <= MAX_COLUMNS else {}
    if (key := _coco_annotations_key(few)) is not None:
        rows = list(_joined(few.get("images") or [], few[key], key, annotations).items())
        annotations.add(Records(rows, "image id {}", "file_name", key, "id"))
    elif {"sentences", "filename"} <= _first_object(few.get("images")).keys():
        images = [_from_karpathy(image) for image in few["images"]]
        read(images, image_key="filename", caption_key="sentences", id_key="cocoid")
    elif any(_is_a_split(key, value, annotations) for key, value in few.items()):
        _read_parts(document, annotations, keys)
    elif (records := _records_from_columns(few, annotations)) is not None:
        read(records)
    elif not keys and names_both_columns(few, annotations.source):
        read([document])
    elif _is_keyed_by_row(document, annotations.source):
        read(document.values())
    elif _is_keyed_by_image(document, annotations, keys):
        named = ({"image": name, "caption": value} for name, value in document.items())
        read(named, image_key="image", caption_key="caption")
    else:
        _read_parts(document, annotations, keys)


def _read_parts(document: Record, annotations: Annotations, keys: Keys) -> None:
    """Read every value that holds captions. Its key may name a split."""
    parts = {key: value for key, value in document.items() if isinstance(value, list | dict)}
    failures: dict[str, NoCaptionsError] = {}
    for key, value in parts.items():
        split = split_in_name(key) if len(parts) > 1 else None
        part = annotations.part(annotations.path, **annotations.facts or {"key": key})
        try:
            read_document(value, part, (*keys, key))
        except NoCaptionsError as error:
            failures[key] = error
            continue
        if (repeated := annotations.take(part, split)) and not split:
            fault = "images are under several keys, as if in two languages (use --where key=KEY)"
            annotations.refuse(fault, f"{repeated[0]} again under {key[:40]!r}")
    if len(failures) == len(parts):
        if with_records := [key for key in parts if _first_object(parts[key])]:
            raise failures[max(with_records, key=lambda key: len(parts[key]))]
        raise _unknown_layout(document, annotations)
    for key in failures:
        if split_in_name(key) or "split" in key.lower():
            annotations.warn("splits that hold no captions are passed over", repr(key[:40]))


def _coco_annotations_key(document: Record) -> str | None:
    if "annotations" in document:
        items = document["annotations"]
        has_ids = isinstance(items, list) and any("image_id" in _first_object([i]) for i in items)
        return "annotations" if has_ids or not items or document.get("images") else None
    if "id" not in _first_object(document.get("images")):
        return None
    others = (key for key in document if key != "images")
    return next((key for key in others if "image_id" in _first_object(document[key])), None)


def _joined(images: Any, captions: Any, key: str, annotations: Annotations) -> dict[str, Record]:
    """COCO's layout: each image by its id, with its annotations under `key`."""
    if not isinstance(images, list) or not isinstance(captions, list):
        raise InputError(f"{annotations.path}: 'images' and {key!r} must be lists.")
    if not captions:
        raise NoCaptionsError(f"{annotations.path} has no {key}. Give a file that holds captions.")
    # Ids are compared as text, since exporters quote them in one list and not in the other.
    by_id: dict[str, Record] = {}
    for index, image in enumerate(images):
        if type(image) is not dict or (image_id := as_id(image.get("id"))) is None:
            annotations.refuse("an image has no 'id' (give it a whole number)", f"images[{index}]")
            continue
        name = image.get("file_name") or image.get("filename") or image_id
        image["id"], image["file_name"], image[key] = image_id, name, []
        if by_id.setdefault(str(image_id), image)["file_name"] != name:
            annotations.refuse("two images have one id (give each its own)", f"images[{index}]")
    grouped = defaultdict(list)
    for item in captions:
        image_id = item.get("image_id") if type(item) is dict else None
        grouped[image_id if type(image_id) is int else as_id(image_id)].append(item)
    joined = {}  # in the annotations' order, in which they are quickest to go through
    for image_id, items in grouped.items():
        if not images and image_id is not None:  # files of references often list no images
            by_id.setdefault(str(image_id), {"id": image_id, "file_name": image_id, key: []})
        if image_id is None:
            annotations.refuse("an annotation has no 'image_id' (add it)", str(items[0])[:80])
        elif image := by_id.get(text := str(image_id)):
            image[key] += items
            joined[text] = image
        else:
            annotations.warn("captions whose 'image_id' is not among 'images' are left out", text)
    return joined | by_id


def _from_karpathy(image: Any) -> Any:
    """With its folder, and the stored tokens of any sentence that lacks its raw text."""
    if not isinstance(image, dict):
        return image
    if isinstance(folder := image.get("filepath"), str) and folder and "filename" in image:
        image["filename"] = f"{folder}/{image['filename']}"
    if type(digits := image.get("cocoid")) is str and re.fullmatch("[0-9]{1,18}", digits):
        image["cocoid"] = int(digits)
    for sentence in _as_list(image.get("sentences")):
        if type(sentence) is dict and "raw" not in sentence and "tokens" in sentence:
            sentence["raw"] = " ".join(map(str, _as_list(sentence["tokens"])))
    return image


def _is_a_split(key: str, value: object, annotations: Annotations) -> bool:
    """An image may be called "train" too."""
    inner = value if isinstance(value, dict) else _first_object(value)
    if not inner or not split_called(key):
        return False
    sample = list(islice(inner, MAX_COLUMNS))
    return bool(keys_named(sample, IMAGE, annotations.source.image_column)) or not keys_named(
        sample, CAPTION
    )


def _records_from_columns(document: Record, annotations: Annotations) -> list[Record] | None:
    """Columns as lists, and the two ways in which pandas writes them."""
    match document:
        case {"columns": [str(), *_] as header, "data": [list(), *_] as rows}:
            return [dict(zip(map(str, header), row, strict=False)) for row in map(_as_list, rows)]
    source = annotations.source
    columns = {
        key: dict(enumerate(value)) if isinstance(value, list) else value
        for key, value in document.items()
        if isinstance(value, list | dict)
    }
    is_table = names_both_columns(columns, source) or (
        len(columns) == len(document)
        and not any(map(_first_object, document.values()))
        and not any(map(is_image_name, columns))
        and not all(map(split_called, columns))
        and any(_holds_image_names(column.values()) for column in columns.values())
    )
    if not is_table:
        return None
    needed = keys_named(columns, IMAGE, source.image_column)
    needed += keys_named(columns, CAPTION, source.caption_column)
    rows = max((columns[key] for key in needed or columns), key=len)
    if any(len(columns[key]) != len(rows) for key in needed):
        lengths = ", ".join(f"{len(columns[key]):,} in {key!r}" for key in needed)
        raise InputError(f"{annotations.path}: the columns have {lengths}. Make them equally long.")
    columns = {key: column for key, column in columns.items() if len(column) == len(rows)}
    return [{key: column.get(row) for key, column in columns.items()} for row in rows]


def _is_keyed_by_row(document: Record, source: DataSource) -> bool:
    """Whether each value is a whole record, as under row numbers or ids."""
    sample = dict(islice(document.items(), _ITEMS_SAMPLED))
    are_records = (type(v) is dict and names_both_columns(v, source) for v in sample.values())
    return all(are_records) and not _holds_image_names(sample)


def _is_keyed_by_image(document: Record, annotations: Annotations, keys: Keys) -> bool:
    """Settings and tables of labels have this shape too, so it takes more than the shape."""
    sample, source = dict(islice(document.items(), _ITEMS_SAMPLED)), annotations.source
    items = [item for value in sample.values() for item in _as_list(value)]
    fields = find_fields([item for item in items if isinstance(item, dict)])
    if 2 * sum(map(is_image_name, sample)) > len(sample) or all(
        map(annotations.images.has, sample)
    ):
        return bool(fields) or any(map(could_be_caption, items))
    if fields_named(fields, IMAGE, source.image_column) or all(map(split_called, sample)):
        return False  # records under a key
    if not source.caption_column or len(sample) == 1:  # deeper down, the keys may be the names
        fields = [field for field in fields if len(field.keys) == 1]
    described = fields_named(fields, CAPTION, source.caption_column)
    texts = [text for field in described for text in field.sample] or items
    if 2 * sum(map(could_be_caption, texts)) <= min(len(texts), len(sample)):
        return False
    if keys:
        return bool(split_in_name(keys[-1]) or keys_named(keys[-1:], CAPTION))
    is_prose = 2 * sum(" " in str(text) for text in texts) > len(texts)
    return annotations.is_meant or (is_prose and annotations.images.could_hold(list(sample)))


def _holds_image_names(values: Iterable[object]) -> bool:
    first = list(islice(values, _ITEMS_SAMPLED))
    return bool(first) and all(isinstance(each, str) and is_image_name(each) for each in first)


def _first_object(value: object) -> Record:
    return value[0] if isinstance(value, list) and value and isinstance(value[0], dict) else {}


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _unknown_layout(document: object, annotations: Annotations) -> NoCaptionsError:
    found = "a list without objects" if isinstance(document, list) else "a single value"
    if isinstance(document, dict):
        keys = enumerate_cases([repr(key[:40]) for key in document], most=8)
        found = f"an object with the keys {keys}" if keys else "an empty object"
    return NoCaptionsError(
        f"{annotations.path} holds no captions in a known layout, but {found}. Give a file with "
        'records such as [{"image": "a.jpg", "caption": "…"}], or with {"a.jpg": "…"}.'
    )
