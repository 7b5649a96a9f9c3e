"""Splits that are given as lists of images beside the captions, as Flickr8k's are."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from data_tools.datasets.annotations import Entry, tidy_path
from data_tools.datasets.findings import Findings
from data_tools.datasets.splits import SPLIT_SPELLINGS, split_in_name
from data_tools.io.text_files import read_text

_LIST_NAME = re.compile(rf"(?i)(.*[._-])?({'|'.join(SPLIT_SPELLINGS)})(_?images)?(_list)?\.txt")


def is_split_list(file_name: str) -> bool:
    return bool(_LIST_NAME.fullmatch(file_name)) and "caption" not in file_name.lower()


def apply_split_lists(
    lists: Sequence[Path], entries: Mapping[str, Entry], encoding: str, findings: Findings
) -> None:
    """Give each entry the splits that list it. With no training list, the rest are train."""
    if not lists:
        return
    # Flickr30k's lists leave off the ".jpg".
    by_name = {name.rpartition(".")[0]: entry for name, entry in entries.items()} | dict(entries)
    listed_splits = set()
    for path in lists:
        names = [
            name for line in read_text(path, encoding).split("\n") if (name := tidy_path(line))
        ]
        found = {name: by_name.get(name) or by_name.get(name.rpartition("/")[2]) for name in names}
        split = split_in_name(path.name)
        if split is None or not any(found.values()):
            fault = f"{path.parent}: split lists that name none of the images are passed over"
            findings.warn(fault, path.name)
            continue
        listed_splits.add(split)
        for name, entry in found.items():
            if entry is None:
                findings.warn(f"{path}: listed images that have no captions are left out", name)
            else:
                entry.splits.add(split)
    if listed_splits and "train" not in listed_splits:
        for entry in entries.values():
            entry.splits = entry.splits or {"train"}
