"""Telling an annotation file's format, and handing it to that format's reader."""

import re
from pathlib import Path

from data_tools.datasets.annotations import Annotations
from data_tools.datasets.coco import read_coco
from data_tools.datasets.findings import Findings
from data_tools.datasets.flickr import is_token_file, read_token_file
from data_tools.datasets.json_records import json_lines, read_captions_by_image, read_records
from data_tools.datasets.karpathy import read_karpathy
from data_tools.datasets.records import DataSource
from data_tools.datasets.tables import read_table
from data_tools.errors import InputError
from data_tools.io.images import IMAGE_SUFFIXES
from data_tools.io.text_files import parse_json, read_text

# Without this, each would be blamed on its encoding.
_REMEDY_BY_SUFFIX = {
    **dict.fromkeys([".xlsx", ".xls", ".ods", ".numbers", ".parquet"], "Export it as UTF-8 CSV."),
    **dict.fromkeys([".zip", ".gz", ".tgz", ".tar", ".7z", ".rar"], "Unpack it first."),
    **dict.fromkeys(IMAGE_SUFFIXES, "Give the file that holds the captions."),
}
_STARTS_LIKE_JSON = re.compile(r'\s*+\[?\s*+\{\s*+"')
_OBJECT_ON_EACH_LINE = re.compile(r"\s*+\{.*\}[ \t]*+\n\s*+\{")


def read_annotations(path: Path, source: DataSource, findings: Findings) -> Annotations:
    suffix = path.suffix.lower()
    if suffix in _REMEDY_BY_SUFFIX:
        raise InputError(f"{path} is not an annotation file. {_REMEDY_BY_SUFFIX[suffix]}")
    text = read_text(path, source.encoding)
    if not text or text.isspace():
        raise InputError(f"{path} is empty. Give a file that holds captions.")

    annotations = Annotations(path, findings)
    is_one_list = re.match(r"\s*\[", text) is not None
    if (suffix in (".jsonl", ".ndjson") and not is_one_list) or _OBJECT_ON_EACH_LINE.match(text):
        read_records(json_lines(text, path), annotations, source)
    elif suffix in (".json", ".jsonl", ".ndjson") or _STARTS_LIKE_JSON.match(text):
        _read_document(parse_json(text, path), annotations, source)
    elif is_token_file(text):
        read_token_file(text, annotations)
    else:
        read_table(text, annotations, source)
    return annotations


def _read_document(document: object, annotations: Annotations, source: DataSource) -> None:
    match document:
        case {"annotations": _} if isinstance(document, dict):
            read_coco(document, annotations, source.caption_column or "caption")
        case {"images": [{"sentences": _}, *_] as images}:
            read_karpathy(list(images), annotations)
        case list():
            places = (f"item {number}" for number in range(1, len(document) + 1))
            read_records(zip(places, document, strict=True), annotations, source)
        case dict() if document and all(map(_is_list_of_text, document.values())):
            read_captions_by_image(document, annotations)
        case _:
            raise InputError(
                f"{annotations.path} holds no captions in a known layout. Give COCO's "
                "'annotations', Karpathy's 'images' with 'sentences', or a list like "
                '[{"image": "a.jpg", "caption": "…"}].'
            )


def _is_list_of_text(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)
