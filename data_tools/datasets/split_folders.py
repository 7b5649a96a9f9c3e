"""Splits that are given by the images' folders, such as train/ and test/."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from data_tools.datasets.findings import Findings
from data_tools.datasets.image_files import ImageFolder, image_names_in, name_key, parts_in_common
from data_tools.datasets.records import Split
from data_tools.datasets.splits import split_called, split_in_name
from data_tools.io.images import walk_visible

_NAMES_SAMPLED = 1000


def splits_of_folders(
    written_paths: Mapping[str, str],
    images: ImageFolder,
    depth: int,
    data: Path,
    findings: Findings,
) -> dict[str, Split]:
    """By the paths as they are written, or else by where the files lie.

    Files are looked for even if only features are needed, so that every command splits alike.
    """
    folders = {name: written.rpartition("/")[0] for name, written in written_paths.items()}
    if splits := _from_folders(folders, data, findings):
        return splits
    on_disk = (folder for folder, _ in walk_visible(images.root, depth) if folder != images.root)
    named = [folder for folder in on_disk if split_in_name(folder.name)]
    # First these alone are searched, since the whole may be a user's home.
    there = set().union(*(image_names_in(folder, depth) for folder in named))
    if there and any(name_key(name).rpartition("/")[2] in there for name in folders):
        found = {name: images.find(written, name) for name, written in written_paths.items()}
        places = {name: files[0].parent.as_posix() for name, files in found.items() if files}
        if 2 * len(places) > len(found) and (splits := _from_folders(places, data, findings)):
            return splits
    in_names = set(map(split_in_name, sorted(folders)[:: len(folders) // _NAMES_SAMPLED + 1]))
    if len(in_names) > 1 and None not in in_names:
        fault = "the images' names look like splits, but aren't used (add a column called split)"
        findings.doubt_splits(f"{data}: {fault}", min(folders))
    return {}


def _from_folders(folders: Mapping[str, str], data: Path, findings: Findings) -> dict[str, Split]:
    distinct = {folder: folder.split("/") for folder in set(folders.values())}
    shared = parts_in_common(distinct.values())  # as in /home/dev/

    @cache
    def named(split_of: Callable[[str], Split | None]) -> dict[str, Split | None]:
        # The outermost counts, since test/train/ may hold pictures of trains.
        return {f: next(filter(None, map(split_of, distinct[f][shared:])), None) for f in distinct}

    # If some folders name no split, then test_tubes/ is likely to be a subject like theirs.
    splits = named(split_called if None in named(split_in_name).values() else split_in_name)
    if len(set(splits.values())) > 1 and {"val", "test"} & set(splits.values()):
        return {name: split for name, folder in folders.items() if (split := splits[folder])}
    if len(set(named(split_in_name).values())) > 1:
        fault = "folders look like splits, but aren't used (call them train, val and test)"
        for folder in sorted(folder for folder, split in named(split_in_name).items() if split):
            findings.doubt_splits(f"{data}: {fault}", "/".join(distinct[folder][shared:]))
    return {}
