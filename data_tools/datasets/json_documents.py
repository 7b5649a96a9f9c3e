"""Finding the captions in a JSON document, however it is nested or keyed."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from data_tools.datasets.annotations import Annotations
from data_tools.datasets.coco import read_coco
from data_tools.datasets.columns import caption_keys, image_keys, names_both_columns
from data_tools.datasets.findings import NoCaptionsError, enumerate_cases
from data_tools.datasets.image_files import is_image_name
from data_tools.datasets.json_records import read_records
from data_tools.datasets.karpathy import read_karpathy
from data_tools.datasets.records import Split
from data_tools.datasets.splits import split_called, split_in_name
from data_tools.datasets.tables import MAX_COLUMNS, could_be_caption, read_rows
from data_tools.errors import InputError

_MAX_DEPTH = 4
_ITEMS_SAMPLED = 30


def read_document(
    document: object,
    annotations: Annotations,
    keys: tuple[str, ...] = (),
    split: Split | None = None,
) -> None:
    """`keys` lead to this part of the file, and `split` is the one that they name."""
    match document:
        case [list(), *_] if not keys and all(isinstance(row, list) for row in document):
            read_rows(map(_as_list, document), annotations)
        case list() if any(isinstance(item, dict) for item in document):
            _read_items(document, annotations, keys, split)
        case dict() if document and len(keys) <= _MAX_DEPTH:
            _read_object(document, annotations, keys, split)
        case _:
            raise _unknown_layout(document, annotations)


def _read_object(
    document: dict[str, Any], annotations: Annotations, keys: tuple[str, ...], split: Split | None
) -> None:
    # With more keys than a table has columns, they can only be images or rows.
    few = document if len(document) <= MAX_COLUMNS else {}
    if (key := _coco_annotations_key(few)) is not None:
        read_coco(document.get("images") or [], document[key], annotations)
    elif {"sentences", "filename"} <= _first_object(document.get("images")).keys():
        read_karpathy(document["images"], annotations)
    elif any(_is_a_split(key, value, annotations) for key, value in few.items()):
        _read_parts(document, annotations, keys, split)
    elif (records := _records_from_columns(few, annotations)) is not None:
        _read_items(records, annotations, keys, split)
    elif not keys and names_both_columns(list(few), annotations.source):
        _read_items([document], annotations, keys, split)
    elif (records := _records_from_names(document, annotations, keys)) is not None:
        _read_items(records, annotations, keys, split)
    else:
        _read_parts(document, annotations, keys, split)


def _read_items(
    items: Iterable[object], annotations: Annotations, keys: tuple[str, ...], split: Split | None
) -> None:
    under = f" under {'.'.join(keys)[:80]!r}" if keys else ""
    places = [(f"item {number}{under}", item) for number, item in enumerate(items, start=1)]
    read_records(places, annotations, split)


def _read_parts(
    document: dict[str, Any], annotations: Annotations, keys: tuple[str, ...], split: Split | None
) -> None:
    """Read every value that holds captions. Its key may name a split."""
    parts = {key: value for key, value in document.items() if isinstance(value, list | dict)}
    failures: dict[str, NoCaptionsError] = {}
    for key, value in parts.items():
        own_split = split_in_name(key) if len(parts) > 1 else None
        part = annotations.part()
        try:
            read_document(value, part, (*keys, key), own_split or split)
        except NoCaptionsError as error:
            failures[key] = error
            continue
        if (repeated := annotations.take(part, own_split)) and not own_split:
            fault = "images are under several keys, as if in two languages (keep one key)"
            annotations.refuse(fault, f"{repeated[0]} again under {key[:40]!r}")
    if len(failures) == len(parts):
        with_records = [key for key in parts if _first_object(parts[key])]
        if with_records:
            raise failures[max(with_records, key=lambda key: len(parts[key]))]
        raise _unknown_layout(document, annotations)
    for key in failures:
        if split_in_name(key) or "split" in key.lower():
            annotations.warn("splits that hold no captions are passed over", repr(key[:40]))


def _coco_annotations_key(document: dict[str, Any]) -> str | None:
    if "annotations" in document:
        items = document["annotations"]
        has_ids = isinstance(items, list) and any("image_id" in _first_object([i]) for i in items)
        return "annotations" if has_ids or not items or document.get("images") else None
    if "id" not in _first_object(document.get("images")):
        return None
    others = (key for key in document if key != "images")
    return next((key for key in others if "image_id" in _first_object(document[key])), None)


def _is_a_split(key: str, value: object, annotations: Annotations) -> bool:
    """An image may be called "train" too."""
    if not split_called(key) or not (
        inner := value if type(value) is dict else _first_object(value)
    ):
        return False
    source = annotations.source
    return bool(image_keys(inner, source.image_column)) or not caption_keys(inner)


def _records_from_columns(document: dict[str, Any], annotations: Annotations) -> list[Any] | None:
    """Columns as lists, and the two ways in which pandas writes them."""
    match document:
        case {"columns": [str(), *_] as header, "data": [list(), *_] as rows}:
            return [dict(zip(map(str, header), row, strict=False)) for row in map(_as_list, rows)]
    columns = {
        key: dict(enumerate(value)) if isinstance(value, list) else value
        for key, value in document.items()
        if isinstance(value, list | dict)
    }
    is_table = names_both_columns(list(columns), annotations.source) or (
        len(columns) == len(document)
        and not any(map(_first_object, document.values()))
        and not any(map(is_image_name, columns))
        and not all(map(split_called, columns))
        and any(_holds_image_names(column.values()) for column in columns.values())
    )
    if not is_table:
        return None
    source = annotations.source
    needed = image_keys(columns, source.image_column) + caption_keys(columns, source.caption_column)
    rows = max((columns[key] for key in needed or columns), key=len)
    if any(len(columns[key]) != len(rows) for key in needed):
        lengths = ", ".join(f"{len(columns[key]):,} in {key!r}" for key in needed)
        raise InputError(f"{annotations.path}: the columns have {lengths}. Make them equally long.")
    columns = {key: column for key, column in columns.items() if len(column) == len(rows)}
    return [{key: column.get(row) for key, column in columns.items()} for row in rows]


def _records_from_names(
    document: dict[str, Any], annotations: Annotations, keys: tuple[str, ...]
) -> list[Any] | None:
    """Each image's name, with its caption, a list of captions or an object."""
    source, sample = annotations.source, dict(islice(document.items(), _ITEMS_SAMPLED))
    image, caption = source.image_column or "image", source.caption_column or "caption"
    has_suffixes = 2 * sum(map(is_image_name, sample)) > len(sample)
    # Settings and tables of labels have this shape too.
    is_meant = (
        bool(split_in_name(keys[-1]) or caption_keys(keys[-1:])) if keys else annotations.is_meant
    )

    if all(isinstance(value, dict) for value in sample.values()):
        if not has_suffixes and all(names_both_columns(list(v), source) for v in sample.values()):
            return list(document.values())  # the keys are row numbers or ids
        described = [caption_keys(value, source.caption_column) for value in sample.values()]
        is_meant = is_meant or any(caption in each for each in described)
        is_described = is_meant and 2 * sum(map(bool, described)) > len(sample)
        if has_suffixes or is_described or all(map(annotations.images.has, sample)):
            return [_with_name(value, image, name) for name, value in document.items()]
        return None

    items = [item for value in sample.values() for item in _as_list(value)]
    objects = [item for item in items if isinstance(item, dict)]
    if not has_suffixes and any(image_keys(each, source.image_column) for each in objects):
        return None  # records under a key
    texts = [each[key] for each in objects for key in caption_keys(each)] or items
    if all(map(split_called, sample)) or not any(map(could_be_caption, texts)):
        return None
    are_lists = not keys and not objects and all(isinstance(v, list) for v in sample.values())
    phrases = sum(isinstance(text, str) and (" " in text or not text.isascii()) for text in texts)
    are_phrases = 2 * phrases > len(texts) and not any(type(v) is dict for v in sample.values())
    if (
        has_suffixes
        or are_lists
        or (are_phrases and (is_meant or annotations.images.could_hold(list(sample))))
        or all(map(annotations.images.has, sample))
    ):
        return [{image: name, caption: value} for name, value in document.items()]
    return None


def _with_name(value: object, image_key: str, name: str) -> object:
    if not isinstance(value, dict):
        return value
    others = image_keys(value)
    return {key: item for key, item in value.items() if key not in others} | {image_key: name}


def _holds_image_names(values: Iterable[object]) -> bool:
    first = list(islice(values, _ITEMS_SAMPLED))
    return bool(first) and all(isinstance(each, str) and is_image_name(each) for each in first)


def _first_object(value: object) -> dict[str, Any]:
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
