"""Naming the images that annotations mention, and finding their files."""

import filecmp
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from data_tools.io.images import IMAGE_SUFFIXES, walk_visible


def unique_names(written_paths: Iterable[str]) -> dict[str, str]:
    """Each path's file name, with the folders that tell it from others of that name."""
    namesakes = defaultdict(list)
    for path in written_paths:
        namesakes[path.rpartition("/")[2]].append(path)
    names = {}
    for file_name, paths in namesakes.items():
        if len(paths) == 1:
            names[paths[0]] = file_name
        else:
            shared = _parts_in_common(path.split("/")[:-1] for path in paths)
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
        parts = _key(written).split("/")
        fits = {file: _fit(file, parts, name) for file in self._by_file_name.get(parts[-1], [])}
        best = max(fits.values(), default=None)
        # Where the written folder is here, a namesake in another folder is another picture.
        folder_is_here = "/" in written and os.path.isdir(direct.parent)  # noqa: PTH112
        if best is None or best[0] < max(name.count("/"), folder_is_here):
            return []
        files = [file for file in fits if fits[file] == best]
        return files[:1] if _are_copies(files) else files

    @cached_property
    def _by_file_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for folder, names in walk_visible(self.root):
            for name in names:
                key, file = _key(name), folder / name
                index[key].append(file)
                if key.endswith(IMAGE_SUFFIXES):  # some annotations leave the suffix off
                    index[key.rpartition(".")[0]].append(file)
        return index


def _parts_in_common(paths: Iterable[list[str]]) -> int:
    levels = zip(*paths, strict=False)
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, levels)))


def _key(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _fit(file: Path, written_parts: list[str], name: str) -> tuple[int, bool, int]:
    """Rank by the folders in common, then by the exact spelling, then by nearness to the root."""
    folders = [_key(part) for part in file.parts[-len(written_parts) : -1]]
    in_common = _parts_in_common([folders[::-1], written_parts[-2::-1]])
    return in_common, file.name == name.rpartition("/")[2], -len(file.parts)


def _are_copies(files: list[Path]) -> bool:
    try:
        return all(filecmp.cmp(files[0], other, shallow=False) for other in files[1:])
    except OSError:
        return False
