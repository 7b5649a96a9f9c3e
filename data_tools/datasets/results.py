"""COCO results files: a JSON list of {"image_id": …, "caption": …}, one for each image."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from data_tools.datasets.columns import image_keys
from data_tools.datasets.findings import enumerate_cases
from data_tools.datasets.image_files import coco_number, is_image_name
from data_tools.datasets.marks import SAMPLE_SIZE, find_marks
from data_tools.datasets.records import Example
from data_tools.errors import InputError
from data_tools.io.progress import warn
from data_tools.io.storage import write_output
from data_tools.io.text_files import read_json

__all__ = ["ImageId", "match_results", "read_results", "write_results"]

ImageId: TypeAlias = int | str

_EXAMPLE = '{"image_id": 42, "caption": "a dog runs"}'
_MAX_FOLDERS = 30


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
    """Other keys, such as "score", are ignored."""
    try:
        entries = read_json(path)
    except InputError as error:
        # --encoding is for the references, so it is no remedy here.
        raise InputError(re.sub(", or name its encoding.*", ".", str(error))) from error
    if not isinstance(entries, list) or not entries:
        raise InputError(f"{path} holds no list of results. It must be like [{_EXAMPLE}, …].")
    captions = _Results()
    for number, entry in enumerate(entries, start=1):
        image, caption = _read_entry(entry, f"{path}, entry {number}")
        if image in captions:
            raise _repeated(path, number, image, list(captions).index(image) + 1)
        captions[image] = caption
        if len(entry) > 2:
            keys = image_keys(key for key in entry if key != "image_id")
            if keys and isinstance(name := entry[keys[0]], str) and name.strip():
                captions.file_names[image] = name
    return captions


def match_results(
    path: Path, captions: Mapping[ImageId, str], examples: Sequence[Example]
) -> dict[ImageId, str]:
    """Key the results in `path` by their examples' ids, and drop their start and end marks."""
    references = _References(examples)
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

    def find(self, image: ImageId, by_id: bool = True) -> Example | None:
        parts = unicodedata.normalize("NFC", str(image)).strip().replace("\\", "/").split("/")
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
    if not (marks := find_marks([captions[image] for image in sorted(captions, key=str)])):
        return captions
    # What opens or closes the references too is their wording, or was kept on purpose.
    sample = [text for example in examples[:SAMPLE_SIZE] for text in example.captions]
    if sum(marks.remove_from(text) != text for text in sample) > len(sample) // 10:
        return captions
    warn(f"{path}: {marks.fault}: {marks.shown}")
    if not marks.is_certain:
        return captions
    return {image: marks.remove_from(caption) for image, caption in captions.items()}


def _read_entry(entry: Any, place: str) -> tuple[ImageId, str]:
    if not isinstance(entry, dict) or not {"image_id", "caption"} <= entry.keys():
        raise InputError(f'{place}: it needs "image_id" and "caption", as in {_EXAMPLE}.')
    image, caption = entry["image_id"], entry["caption"]
    if isinstance(image, float) and image.is_integer():  # as pandas and spreadsheets write them
        image = int(image)
    if type(image) not in (int, str):
        raise InputError(
            f'{place}: "image_id" must be an integer or a file name, not {_shown(image)}.'
        )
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
