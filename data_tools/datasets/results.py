"""COCO results files: a JSON list of {"image_id": …, "caption": …}, one for each image."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from data_tools.datasets.records import Example
from data_tools.errors import InputError
from data_tools.io.storage import write_json
from data_tools.io.text_files import read_json

__all__ = ["ImageId", "match_results", "read_results", "write_results"]

ImageId: TypeAlias = int | str

_EXAMPLE = '{"image_id": 42, "caption": "a dog runs"}'


def write_results(path: Path, captions: Mapping[Any, str]) -> None:
    write_json(path, [{"image_id": image, "caption": text} for image, text in captions.items()])


def read_results(path: Path) -> dict[ImageId, str]:
    """Each image's caption, in the file's order. Other keys, such as "score", are ignored."""
    try:
        entries = read_json(path)
    except InputError as error:
        # --encoding is for the references, so it is no remedy here.
        raise InputError(re.sub(", or name its encoding.*", ".", str(error))) from error
    if not isinstance(entries, list) or not entries:
        raise InputError(f"{path} holds no list of results. It must be like [{_EXAMPLE}, …].")
    captions: dict[ImageId, str] = {}
    for number, entry in enumerate(entries, start=1):
        image, caption = _read_entry(entry, f"{path}, entry {number}")
        if image in captions:
            raise _repeated(path, number, image, list(captions).index(image) + 1)
        captions[image] = caption
    return captions


def match_results(
    path: Path, captions: Mapping[ImageId, str], examples: Sequence[Example]
) -> dict[ImageId, str]:
    """Key the results in `path` by their examples' ids. 42, "42", "42.jpg" and "val/42.jpg" fit."""
    stems = Counter(PurePosixPath(example.name).stem for example in examples)
    ids = {stem: e.id for e in examples if stems[stem := PurePosixPath(e.name).stem] == 1}
    ids |= {example.name: example.id for example in examples}
    ids |= {str(example.id): example.id for example in examples}

    matched: dict[ImageId, str] = {}
    for number, (image, caption) in enumerate(captions.items(), start=1):
        written = str(image).strip().replace("\\", "/")
        found = ids.get(written, ids.get(written.rpartition("/")[2]))
        if found is None:
            raise InputError(
                f"{path}, entry {number}: image {_shown(image)} is not among the references, "
                f"whose ids are like {_shown(examples[0].id)}. Mend the id, or give the "
                "references that these captions were made for."
            )
        if found in matched:
            raise _repeated(path, number, image, list(matched).index(found) + 1)
        matched[found] = caption
    return matched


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
