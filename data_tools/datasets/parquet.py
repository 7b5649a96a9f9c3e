"""Parquet, as Hugging Face's data sets have it. Images inside are streamed into the cache once."""

import hashlib
import json
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from data_tools.datasets.annotations import Annotations, Records, StoredImage, as_id
from data_tools.datasets.columns import IMAGE, keys_named
from data_tools.datasets.fields import Record
from data_tools.datasets.image_files import tidy_path
from data_tools.errors import InputError
from data_tools.extras import import_extra
from data_tools.io.progress import progress_bar
from data_tools.io.storage import cache_dir, fingerprint, write_json
from data_tools.io.text_files import MAX_LINES

_IMAGES_AT_A_TIME = 16
_BUFFER_BYTES = 2**20
# Embeddings, boxes and tokens, which would take most of the time and memory.
_BULKY_TYPE = re.compile(r"\w*list<\w+: (\w*list<\w+: (?!struct)|(half)?float|double|u?int)")


def read_parquet(annotations: Annotations) -> None:
    path, pyarrow = annotations.path, import_extra("pyarrow")
    from pyarrow.parquet import ParquetFile

    try:
        # Without a buffer, a whole group of rows is held in memory, and that may be all of them.
        with (
            path.open("rb") as raw,
            ParquetFile(raw, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file,
        ):
            records, image_key = _records(file, annotations)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"{path} can't be read ({error.strerror}). Check the path.") from error
        raise InputError(
            f"{path} is damaged, or is no Parquet file ({error}). Fetch it again, and with "
            "`git lfs pull` if it is in a Git repository."
        ) from error
    if image_key:  # the flag may have named the column of the images' names
        annotations = replace(annotations, source=replace(annotations.source, image_column=None))
    annotations.add(Records(list(enumerate(records, start=1)), "row {}", image_key))


def _records(file: Any, annotations: Annotations) -> tuple[list[Record], str | None]:
    """The rows, and the column with the images if they are inside the file."""
    if file.metadata.num_rows > MAX_LINES:
        raise InputError(
            f"{annotations.path} is past the limit of {MAX_LINES:,} rows. Give a part of it."
        )
    wanted, schema = annotations.source.image_column, file.schema_arrow
    types = {field.name: str(field.type) for field in schema}
    binary = [name for name in types if "binary" in types[name]]
    texts = [name for name in types if name not in binary and not _BULKY_TYPE.match(types[name])]
    records = file.read(texts).to_pylist()
    for name, labels in _class_labels(schema).items():
        for record in records:
            if type(number := record.get(name)) is int:
                record[name] = labels[number] if 0 <= number < len(labels) else None

    # A column of names beside the images names them.
    names = keys_named(texts, IMAGE, wanted) or keys_named(texts, IMAGE)
    pictures = keys_named(binary, IMAGE, wanted) or keys_named(binary, IMAGE)
    pictures = pictures or [name for name in binary if not names or "bytes: " in types[name]]
    if len(pictures) > 1:
        raise InputError(
            f"{annotations.path}: several columns hold images: {', '.join(pictures[:8])}. "
            "Choose one with --image-column."
        )
    if not pictures or not keys_named([*texts, *binary], IMAGE, wanted or pictures[0]):
        return records, None
    for record, images in zip(records, _stored(file, pictures[0], annotations), strict=True):
        given = as_id(record[names[0]]) if names and len(images) == 1 else None
        written = None if given is None else str(given)
        record[pictures[0]] = [_named(stored, own, written) for stored, _, own in images]
    return records, pictures[0]


def _class_labels(schema: Any) -> dict[str, list[str]]:
    """Hugging Face stores a column of labels as numbers, and their names in the file's metadata."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: list(each["names"]) for name, each in features.items() if "names" in each}
    return {}


def _named(stored: str | None, own_name: str | None, name: str | None) -> object:
    """The path starts with the digest, so that different images of one name are told apart."""
    if stored is None:
        return name or own_name  # the image lies beside the file
    digest = stored.partition("-")[0]
    written = tidy_path(str(name or own_name or digest))
    return StoredImage(f"{digest}/{written}", _cached(stored), digest)


def _stored(file: Any, column: str, annotations: Annotations) -> list[list[Any]]:
    """Each row's images: the file's name in the cache, its size, and the name that it came with."""
    path, status = annotations.path, annotations.path.stat()
    key = fingerprint(
        str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns, column
    )
    index = _cached(f"{key}.json")
    with suppress(OSError, ValueError, TypeError):  # a damaged index is made again
        rows = json.loads(index.read_bytes())
        is_whole = [
            not annotations.need_images or _is_cached(stored, size)
            for row in rows
            for stored, size, _ in row
        ]
        if len(rows) == file.metadata.num_rows and all(is_whole):
            return rows
    rows = [
        [
            _store(image, annotations.need_images)
            for image in (cell if isinstance(cell, list) else [cell])
        ]
        for cell in _cells(file, column, path)
    ]
    write_json(index, rows)
    return rows


def _cells(file: Any, column: str, path: Path) -> Iterator[Any]:
    with progress_bar(f"Unpacking {path.name}", file.metadata.num_rows) as advance:
        for batch in file.iter_batches(_IMAGES_AT_A_TIME, columns=[column], use_threads=False):
            yield from batch.column(0).to_pylist()
            advance(len(batch))


def _store(image: Any, write: bool) -> tuple[str | None, int, str | None]:
    content, name = (
        (image.get("bytes"), image.get("path")) if isinstance(image, dict) else (image, None)
    )
    if not isinstance(content, bytes):
        return None, 0, name
    # With its own name too, so that a message about the file says which image it is.
    label = re.sub(r"[^A-Za-z0-9.]+", "_", str(name or "image"))[-60:]
    stored = f"{hashlib.sha256(content).hexdigest()[:16]}-{label}"
    if write and not _is_cached(stored, len(content)):
        _write(_cached(stored), content)
    return stored, len(content), name


def _write(file: Path, content: bytes) -> None:
    """Three times as fast as `atomic_write`. A file that a crash cut is noticed by its size."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        (partial := file.with_name(f".{secrets.token_hex(8)}.partial")).write_bytes(content)
        partial.replace(file)
    except OSError as error:
        raise InputError(
            f"{file} can't be written ({error.strerror}). A Parquet file's images are unpacked "
            "there. Make room, or set SIMNET_CACHE to another folder."
        ) from error


def _is_cached(stored: str | None, size: int) -> bool:
    if stored is None:
        return True
    return (file := _cached(stored)).is_file() and file.stat().st_size == size


def _cached(name: str) -> Path:
    return cache_dir() / "parquet" / name[:2] / name
