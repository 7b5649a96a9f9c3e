"""Results files: one caption for each image, as SimNet and other systems write them."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from data_tools.datasets.annotations import Annotations, as_id
from data_tools.datasets.columns import CAPTION, IMAGE, keys_named, plain
from data_tools.datasets.findings import describe, enumerate_cases
from data_tools.datasets.formats import format_suffix
from data_tools.datasets.image_files import ImageFolder, coco_number, is_image_name, tidy_path
from data_tools.datasets.marks import SAMPLE_SIZE, without_marks
from data_tools.datasets.records import DataSource, Example
from data_tools.datasets.sidecars import pair_with_images
from data_tools.datasets.tables import rows_below_header
from data_tools.errors import InputError
from data_tools.io.images import walk_visible
from data_tools.io.progress import warn
from data_tools.io.storage import write_output
from data_tools.io.text_files import (
    csv_text,
    is_json,
    is_json_lines,
    json_lines,
    parse_json,
    read_text,
)

__all__ = ["ImageId", "match_results", "read_results", "write_results"]

ImageId: TypeAlias = int | str

_EXAMPLE = '{"image_id": 42, "caption": "a dog runs"}'
_CONFIDENCE = re.compile(r"(\t.*)\t\d+%\s*$")
_MAX_FOLDERS = 30
_AS_UTF8 = "Save it as UTF-8."  # --encoding is for the references


class _Results(dict[ImageId, str]):
    """Each image's caption, in the file's order."""

    def __init__(self) -> None:
        self.file_names: dict[ImageId, str] = {}
        """Of the entries that give one beside their id."""


def write_results(path: Path, captions: Mapping[Any, str]) -> None:
    entries = [{"image_id": image, "caption": text} for image, text in captions.items()]
    text = json.dumps(entries, indent=1, ensure_ascii=False) + "\n"
    with write_output(path, "--save-results") as file:
        file.write(text.encode(errors="backslashreplace"))


def read_results(path: Path) -> dict[ImageId, str]:
    """Other keys, such as "score", are ignored. Of an n-best list, the first caption counts."""
    captions, previous = _Results(), None
    for number, entry in enumerate(_entries(path), start=1):
        image, caption = _read_entry(entry, f"{path}, entry {number}")
        if image == previous and "log_probability" in entry:
            continue
        if image in captions:
            raise _repeated(path, number, image, list(captions).index(image) + 1)
        captions[image], previous = caption, image
        keys = keys_named(entry.keys() - {"image_id"}, IMAGE) if "image_id" in entry else []
        if keys and isinstance(name := entry[min(keys)], str) and name.strip():
            captions.file_names[image] = name
    if not captions:
        raise InputError(f"{path} holds no list of results. It must be like [{_EXAMPLE}, …].")
    return captions


def match_results(
    path: Path, captions: Mapping[ImageId, str], examples: Sequence[Example]
) -> dict[ImageId, str]:
    """Key the results in `path` by their examples' ids, and drop their start and end marks."""
    references = _References(examples)
    references.use_other_ids(path, list(captions))
    file_names = captions.file_names if isinstance(captions, _Results) else {}
    matched: dict[ImageId, str] = {}
    unknown_names = []
    for number, (image, caption) in enumerate(captions.items(), start=1):
        place, found = f"{path}, entry {number}", references.find(image)
        named = references.find(file_names[image], by_id=False) if image in file_names else None
        if named and named is not found:
            meant = f"is {found.name} in the references" if found else "is not among the references"
            raise InputError(
                f'{place}: its file name is {_shown(file_names[image])}, but its "image_id" '
                f"{_shown(image)} {meant}. If the file names are right, write each as its "
                'entry\'s "image_id".'
            )
        if found is None:
            raise InputError(
                f"{place}: image {_shown(image)} is not among the references, "
                f"whose ids are like {_shown(examples[0].id)}. Mend the id, or give the "
                "references that these captions were made for."
            )
        if references.id_counts[found.id] > 1:
            raise InputError(
                f"{place}: several images among the references have the id {_shown(found.id)}. "
                "Give one split's annotation file as the references."
            )
        if found.id in matched:
            raise _repeated(path, number, image, list(matched).index(found.id) + 1)
        if image in file_names and not named and found.name != str(found.id):
            unknown_names.append(f"{file_names[image][:200]} (scored as {found.name})")
        matched[found.id] = caption
    if unknown_names:
        cases = enumerate_cases(unknown_names, most=3)
        warn(f"{path}: file names are not among the references, so check the ids: {cases}")
    return _without_marks(path, matched, examples)


class _References:
    """42, "42", "42.jpg", "val/42.jpg" and "COCO_val2014_000000000042.jpg" may fit one image."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.id_counts = Counter(example.id for example in examples)
        self._by_id = {str(example.id): example for example in examples}
        self._by_name = _if_unique([_stem(each.name) for each in examples], examples)
        self._by_name |= {example.name: example for example in examples}
        self._by_number = _if_unique([coco_number(each.name) for each in examples], examples)

        self._examples = examples

    def use_other_ids(self, path: Path, images: Sequence[ImageId]) -> None:
        """Go by the ids that the references state beside the names, if all results have one."""
        stated = [each.other_id[1] if each.other_id else None for each in self._examples]
        by_id = _if_unique(stated, self._examples)
        if not all(str(image) in by_id for image in images) or all(
            image in self.id_counts or str(image) in self._by_number for image in images
        ):
            return
        named = [self.find(image) for image in images]
        for image, example in zip(images, named, strict=True) if all(named) else ():
            other = by_id[str(image)]
            key = other.other_id[0] if other.other_id else ""
            if example and example is not other and plain(key) != "imageid":
                raise InputError(
                    f"{path}: image {_shown(image)} may be {example.name} or, by the references' "
                    f"{key!r}, {other.name}. For the second, add --image-column {key}. For the "
                    "first, write the file names in the results."
                )
        self._by_id = by_id

    def find(self, image: ImageId, by_id: bool = True) -> Example | None:
        parts = tidy_path(str(image)).split("/")
        for start in range(max(0, len(parts) - _MAX_FOLDERS), len(parts)):
            ending = "/".join(parts[start:])
            if found := (by_id and self._by_id.get(ending)) or self._by_name.get(ending):
                return found
        if number := coco_number(parts[-1]):
            return self._by_number.get(str(number)) or self._by_id.get(str(number))
        # The references may leave off the suffix, or give only COCO's file names.
        found = self._by_name.get(_stem(parts[-1])) if is_image_name(parts[-1]) else None
        if found and not is_image_name(found.name):
            return found
        return self._by_number.get(parts[-1])


def _stem(name: str) -> str:
    return PurePosixPath(name).stem


def _if_unique(keys: Sequence[object], examples: Sequence[Example]) -> dict[str, Example]:
    counts = Counter(keys)
    return {str(key): e for key, e in zip(keys, examples, strict=True) if key and counts[key] == 1}


def _without_marks(
    path: Path, captions: dict[ImageId, str], examples: Sequence[Example]
) -> dict[ImageId, str]:
    images = sorted(captions, key=str)
    bare, faults = without_marks([captions[image] for image in images])
    # What opens or closes the references too is their wording, or was kept on purpose.
    sample = [text for example in examples[:SAMPLE_SIZE] for text in example.captions]
    for marks in map(str.split, faults.values()):
        if (
            sum(text.startswith(marks[0]) or text.endswith(marks[-1]) for text in sample)
            > len(sample) // 10
        ):
            return captions
    for fault, shown in faults.items():
        warn(f"{path}: {fault}: {shown}")
    return captions | dict(zip(images, bare, strict=True))


def _entries(path: Path) -> Iterator[Any]:
    if path.is_dir():
        listing = dict(walk_visible(path))
        pairs = pair_with_images(listing, listing)
        texts = [folder / name for folder in listing for name in listing[folder]]
        for file in (
            file for file in texts if file.suffix == ".txt" and (file in pairs or not pairs)
        ):
            image = pairs[file][1][0] if pairs else file.with_suffix("")
            first, *others = read_text(file, remedy=_AS_UTF8).strip().split("\n")
            if others:
                warn(f"{path}: only the first line of each text file is scored")
            yield {"image": image.as_posix(), "caption": first}
        return
    text, suffix = read_text(path, remedy=_AS_UTF8), format_suffix(path)
    if is_json_lines(text, suffix):
        yield from (value for _, value in json_lines(text, path))
    elif is_json(text, suffix):
        yield from _in_document(parse_json(text, path, unique_keys=True))
    else:
        yield from _in_table(text, path)


def _in_document(document: Any) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else []
    if keys_named(document, IMAGE) and keys_named(document, CAPTION):
        return [document]
    if lists := [key for key in ("annotations", "results", "predictions") if key in document]:
        return _in_document(document[lists[0]])
    # COCO's scorers take {id: [caption]} and {id: [{"caption": caption}]}.
    values = (v[0] if isinstance(v, list) and len(v) == 1 else v for v in document.values())
    entries = (value if isinstance(value, dict) else {"caption": value} for value in values)
    return [entry | {"image_id": key} for key, entry in zip(document, entries, strict=True)]


def _in_table(text: str, path: Path) -> Iterator[dict[str, Any]]:
    """A table with a header, or the lines of a name, a tab and a caption that `caption` prints."""
    table = Annotations(path, DataSource(path), ImageFolder(path.parent), need_images=False)
    rows = rows_below_header(text, table)
    if table.findings.errors:
        raise InputError("\n".join(describe(table.findings.errors, most=3)))
    for fault in describe(table.findings.warnings, most=3):
        warn(fault)
    for _, row in rows or ():
        yield {key: csv_text(cell.strip()) for key, cell in row.items()}
    for line in filter(str.strip, text.split("\n")) if rows is None else ():
        cells = _CONFIDENCE.sub(r"\1", line).split("\t")
        entry = dict(zip(("image", "caption", "log_probability"), cells, strict=False))
        yield {key: cell.removesuffix(" [unfinished]") for key, cell in entry.items()}


def _read_entry(entry: Any, place: str) -> tuple[ImageId, str]:
    keys = entry if isinstance(entry, dict) else {}
    images = ["image_id"] if "image_id" in keys else keys_named(keys, IMAGE)
    texts = ["caption"] if "caption" in keys else keys_named(keys, CAPTION)
    if len(images) != 1 or len(texts) != 1:
        raise InputError(f'{place}: it needs "image_id" and "caption", as in {_EXAMPLE}.')
    image, caption = as_id(entry[images[0]]), entry[texts[0]]
    if image is None:
        shown = _shown(entry[images[0]])
        raise InputError(f'{place}: "image_id" must be an integer or a file name, not {shown}.')
    if not isinstance(caption, str):
        raise InputError(
            f'{place}: "caption" must be one string, not {_shown(caption)}. For none, write "".'
        )
    # Half of an escaped emoji, as a caption that was cut short may end in, can't be printed.
    return image, re.sub("[\ud800-\udfff]", "\ufffd", caption)


def _repeated(path: Path, number: int, image: ImageId, first: int) -> InputError:
    return InputError(
        f"{path}, entry {number}: image {_shown(image)} is repeated from entry {first}. "
        "Keep one caption for each image."
    )


def _shown(value: Any) -> str:
    kinds: dict[type, str] = {list: "a list", dict: "an object"}
    return kinds.get(type(value)) or json.dumps(value, ensure_ascii=False)[:200]
