"""Naming the images that annotations mention, and finding their files."""

import filecmp
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from data_tools.datasets.copies import with_same_bytes
from data_tools.datasets.records import Split
from data_tools.datasets.splits import split_in_name
from data_tools.io.images import IMAGE_SUFFIXES, walk_visible

MAX_DEPTH = 3  # archives are often unpacked into a folder of their own name
IMAGE_SUFFIX = f"(?i:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})"
CAPTION_NUMBER = r"(?:#[a-z]{2,3})?#\d+"
"""After a name, as in `fox.jpg#0`. Translations write `fox.jpg#zhc#0`."""
BARE_NAME = r"[^\s,;|\"'<>{}\[\]=*`]{1,255}"
"""A name that has no suffix to show what it is."""

_NAMES_SAMPLED = 100
_UPLOAD_PREFIX = re.compile("^[0-9a-f]{8}-")  # as Label Studio puts before a file's name
_ENDS_AS_AN_IMAGE = re.compile(rf"{IMAGE_SUFFIX}(?:{CAPTION_NUMBER})?\s*$")
_COCO_NAME = re.compile(r"(?i)(?:.*/)?(?:COCO_[a-z]+\d{4}_)?0{5}([0-9]{7})(?:\.\w+)?")
_BARE_NAME = re.compile(rf"(?i)(?!(?:an?|the)$){BARE_NAME}(?<![.)])")


def is_image_name(text: str) -> bool:
    name = text.partition("?")[0] if "://" in text else text
    return _ENDS_AS_AN_IMAGE.search(name[-40:]) is not None


def tidy_path(written: str) -> str:
    """One spelling for a path, whether it was typed on Windows or on macOS, or is a URL."""
    path = written.strip().strip("\ufeff\u200b")
    if "://" in path or "/?" in path:
        address, _, query = path.partition("?")
        # Some servers take the picture's path as a parameter, as in /files/?d=photos/fox.jpg.
        parameters = (unquote(each.partition("=")[2]) for each in query.split("&"))
        path = next(filter(is_image_name, (unquote(address), *parameters)), unquote(path))
    return unicodedata.normalize("NFC", path).replace("\\", "/").removeprefix("./").rstrip("/")


def coco_number(name: str) -> int | None:
    """The id in a name such as COCO_val2014_000000000042.jpg or 000000000042.jpg."""
    return int(found[1]) if (found := _COCO_NAME.fullmatch(name)) else None


def image_names_in(folder: Path, depth: int | None = None) -> set[str]:
    """As `name_key` spells them, with and without their suffixes."""
    keys = (name_key(name) for _, names in walk_visible(folder, depth) for name in names)
    images = [key for key in keys if key.endswith(IMAGE_SUFFIXES)]
    return {*images, *(key.rpartition(".")[0] for key in images)}


def unique_names(written_paths: Iterable[str]) -> dict[str, str]:
    """Each path's file name, with the folders that tell it from others of that name."""
    paths = list(written_paths)
    if len(set(file_names := [path.rpartition("/")[2] for path in paths])) == len(paths):
        return dict(zip(paths, file_names, strict=True))
    namesakes = defaultdict(list)
    for path in paths:
        namesakes[path.rpartition("/")[2]].append(path)
    names = {}
    for paths in namesakes.values():
        shared = parts_in_common(path.split("/")[:-1] for path in paths)
        names.update({path: "/".join(path.split("/")[shared:]) for path in paths})
    return names


class ImageFolder:
    """The files in and below a folder, found despite letter case or a path from another machine."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def find(self, written: str, name: str) -> list[Path]:
        """The files that fit best. More than one means that they can't be told apart."""
        if os.path.isfile(direct := self.root / written):  # noqa: PTH113 (Path's raises on long names)
            return [direct]
        parts = name_key(written).split("/")
        fits = {file: _fit(file, parts, name) for file in self._namesakes(parts[-1])}
        best = max(fits.values(), default=None)
        # Where the written folder is here, a namesake in another folder is another picture.
        folder_is_here = "/" in written and os.path.isdir(direct.parent)  # noqa: PTH112
        if best is None or best[0] < max(name.count("/"), folder_is_here):
            return []
        files = [file for file in fits if fits[file] == best]
        return files[:1] if _are_copies(files) else files

    def find_in_split(self, written: str, split: Split | None) -> list[Path]:
        """The files at the end of this path, below a folder of this split or, for None, of none."""
        parts = name_key(written).split("/")
        files = [
            file
            for file in self._namesakes(parts[-1])
            if _fit(file, parts, written)[0] == len(parts) - 1
            and split_in_name(str(file.parent.relative_to(self.root))) == split
        ]
        return files[:1] if _are_copies(files) else files

    def copies_among(self, names: Iterable[str]) -> list[list[str]]:
        """Groups of names whose files are here and have the same bytes."""
        found = {name: self.find(name, name) for name in names}
        return with_same_bytes({name: files[0] for name, files in found.items() if files})

    def has(self, written: str) -> bool:
        """Whether the image is near the top. The folder may be too large to search fully."""
        return name_key(written).rpartition("/")[2] in self._near_the_top

    def seems_to_hold(self, written_paths: Sequence[str]) -> bool:
        """Whether a search of the whole folder for these images is worth its time."""
        sample = written_paths[:: len(written_paths) // _NAMES_SAMPLED + 1]
        return any(os.path.isfile(self.root / each) or self.has(each) for each in sample)  # noqa: PTH113

    def could_hold(self, names: Sequence[str]) -> bool:
        """Whether these seem to be images' names, and not the first words of sentences."""

        def most(signs: Iterable[object]) -> bool:
            return 2 * sum(map(bool, signs)) > len(names)

        if most(map(is_image_name, names)):
            return True
        counts = Counter(names)
        is_repeated = len(counts) > 1 and most(counts[name] > 1 for name in names)
        is_numbered = most(re.search(r"\d", name) for name in names)
        if (is_repeated or is_numbered) and all(map(_BARE_NAME.fullmatch, names)):
            return True
        return most(map(self.has, names))

    def _namesakes(self, key: str) -> list[Path]:
        found = self._by_file_name.get(key, [])
        found = found or self._by_file_name.get(_UPLOAD_PREFIX.sub("", key), [])
        return found or (self._by_coco_number.get(key.lstrip("0"), []) if key.isdigit() else [])

    @cached_property
    def _near_the_top(self) -> set[str]:
        return image_names_in(self.root, MAX_DEPTH)

    @cached_property
    def _by_coco_number(self) -> dict[str, list[Path]]:
        index: dict[str, list[Path]] = defaultdict(list)
        for key, files in self._by_file_name.items():
            if key.endswith(IMAGE_SUFFIXES) and (number := coco_number(key)):
                index[str(number)] += files
        return index

    @cached_property
    def _by_file_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for folder, names in walk_visible(self.root):
            for name in names:
                key, file = name_key(name), folder / name
                index[key].append(file)
                if ("%" in key or "?" in key) and (bare := unquote(key.partition("?")[0])) != key:
                    index[bare].append(file)  # it was saved under its URL's spelling
                if key.endswith(IMAGE_SUFFIXES):  # some annotations leave the suffix off
                    index[key.rpartition(".")[0]].append(file)
        return index


def parts_in_common(paths: Iterable[list[str]]) -> int:
    levels = zip(*paths, strict=False)
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, levels)))


def name_key(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _fit(file: Path, written_parts: list[str], name: str) -> tuple[int, bool, int]:
    """Rank by the folders in common, then by the exact spelling, then by nearness to the root."""
    folders = [name_key(part) for part in file.parts[-len(written_parts) : -1]]
    in_common = parts_in_common([folders[::-1], written_parts[-2::-1]])
    return in_common, file.name == name.rpartition("/")[2], -len(file.parts)


def _are_copies(files: list[Path]) -> bool:
    try:
        return all(filecmp.cmp(files[0], other, shallow=False) for other in files[1:])
    except OSError:
        return False
