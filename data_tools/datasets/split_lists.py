"""Splits that are given as lists of images beside the captions, as Flickr8k's are."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from data_tools.datasets.annotations import Entry, tidy_path
from data_tools.datasets.findings import Findings
from data_tools.datasets.image_files import MAX_DEPTH, coco_number, is_image_name
from data_tools.datasets.records import DataSource, Split
from data_tools.datasets.splits import SPLIT_SPELLINGS, as_split, split_called, split_in_name
from data_tools.errors import InputError
from data_tools.io.images import IMAGE_SUFFIXES, walk_visible
from data_tools.io.text_files import read_text

NOT_CAPTIONS = re.compile(
    r"readme|licen[cs]e|lemma|(expert|crowdflower)annotations"
    r"|^(instances|person_keypoints|stuff|panoptic|image_info)_(train|val|test|unlabeled)"
)

_SPLIT_WORD = "|".join(sorted(SPLIT_SPELLINGS, key=len, reverse=True))
_PLAIN_NAME = re.compile(rf"(?i)(.*[._-])?({_SPLIT_WORD})(_?images)?(_list)?\.txt")
_MENTION = re.compile(rf"(?i){_SPLIT_WORD}")
_TEXT_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv", ".json", ".jsonl")
_SUFFIXES = (
    *_TEXT_SUFFIXES,
    ".npy",
    ".pkl",
    ".pickle",
    ".mat",
    ".xlsx",
    ".parquet",
    ".yaml",
    ".yml",
    ".gz",
)
_MAX_BYTES = 2**24  # a list of all of COCO's images has a third of this
_REMEDY = (
    "if they hold captions, keep them in one format and give their folder with --data; otherwise "
    "name this data's images on the lines of train.txt, val.txt and test.txt"
)

Members = list[tuple[str, Split]]


def is_split_list(file_name: str) -> bool:
    """Whether the name alone shows it."""
    return bool(_PLAIN_NAME.fullmatch(file_name)) and "caption" not in file_name.lower()


def find_split_lists(data: Path, annotation_file: Path) -> list[Path]:
    """The plainly named lists beside the annotations or else elsewhere in the data set's folder."""
    lists = [file for file in _files_near(data) if is_split_list(file.name)]
    return _nearest([file for file in lists if file != annotation_file], annotation_file)


def apply_plain_lists(
    lists: Sequence[Path], entries: Mapping[str, Entry], encoding: str, findings: Findings
) -> None:
    by_name = _by_any_name(entries) if lists else {}
    for path in lists:
        lines = [tidy_path(line) for line in read_text(path, encoding).split("\n")]
        names = [name for name in lines if name]
        if (split := split_in_name(path.name)) and any(_find(name, by_name) for name in names):
            _apply(path, [(name, split) for name in names], by_name, findings)


def apply_other_lists(
    source: DataSource, data: Path, entries: Mapping[str, Entry], findings: Findings
) -> None:
    """Files of any kind whose name mentions a split or splits, for splits that have no list yet."""
    near = [file for file in _files_near(data) if _may_be_a_list(file, data)]
    if source.images and not near and (folder := Path(source.images).expanduser()).is_dir():
        near = [file for file in _files_near(folder, 1) if _may_be_a_list(file, folder)]
    files = [file for file in near if file not in findings.read]
    if not files:
        return
    own_splits, by_name = _splits_of_files(files), _by_any_name(entries)
    # Beside train.json, val.json holds other images' captions, and may be large.
    main = findings.read[0]
    siblings = {f for f in files if f.suffix == main.suffix != ".txt" and split_in_name(main.name)}
    members = {
        f: _members(f, own_splits, by_name, source.encoding) for f in files if f not in siblings
    }
    usable = _usable(members, by_name, main)
    if usable and source.literal:
        findings.note_literal(f"the splits in {next(iter(usable)).name} are not used")
    for file in usable if not source.literal else ():
        _apply(file, usable[file], by_name, findings)

    listed = {split for entry in entries.values() for split in entry.splits}
    findings.passed_over += [file for file in files if file not in findings.read]
    for file in (file for file in files if file not in usable):
        fault = f"{file.parent}: files that look like splits are passed over ({_REMEDY})"
        if listed and file in own_splits and own_splits[file] not in listed:
            findings.warn(fault, file.name)
        elif (
            file in own_splits
            or "split" in file.name.lower()
            or _members(file, {file: "test"}, by_name, source.encoding)  # it names our images
        ):
            findings.doubt_splits(fault, file.name)


def _usable(
    members: Mapping[Path, Members], by_name: Mapping[str, Entry], annotation_file: Path
) -> dict[Path, Members]:
    listed = {split for entry in by_name.values() for split in entry.splits}
    new = {
        file: [each for each in found if each[1] not in listed] for file, found in members.items()
    }
    # A list may contradict those in use, as an older one does. Then those decide.
    usable = {
        file: new[file]
        for file in _nearest([file for file in new if new[file]], annotation_file)
        if not any((entry := _find(name, by_name)) and entry.splits for name, _ in new[file])
    }
    # Alone, a list of training images is as likely to be a sample of them.
    splits = listed.union(split for found in usable.values() for _, split in found)
    return usable if splits - {"train"} else {}


def _files_near(data: Path, depth: int = MAX_DEPTH) -> list[Path]:
    """Less those that are named after an image beside them, such as test_01.txt."""
    listing = walk_visible(data, depth) if data.is_dir() else walk_visible(data.parent, 0)
    files = []
    for parent, names in listing:
        if own := [name for name in names if name.lower().endswith(_SUFFIXES)]:
            images = {n.rpartition(".")[0] for n in names if n.lower().endswith(IMAGE_SUFFIXES)}
            stems = {name: name.rpartition(".")[0] for name in own}
            is_paired = len(images.intersection(stems.values())) > 1
            files += [parent / name for name in own if not (is_paired and stems[name] in images)]
    return files


def _nearest(lists: list[Path], annotation_file: Path) -> list[Path]:
    return [path for path in lists if path.parent == annotation_file.parent] or lists


def _may_be_a_list(file: Path, data: Path) -> bool:
    name = file.name.lower()
    in_its_folder = data.is_dir() and file.parent != data and split_called(file.parent.name)
    return not NOT_CAPTIONS.search(name) and bool(
        _MENTION.search(file.stem)
        or re.search("split|partition|eval|hold_?out|held_?out", name)
        or (
            in_its_folder
            and re.fullmatch(
                r"(image|img|file)s|(image|img|file)?_?(ids|list|names)", file.stem.lower()
            )
        )
    )


def _splits_of_files(files: Sequence[Path]) -> dict[Path, Split]:
    """The split in "mytest" counts only beside a name such as "mytrain", or "latest" would too."""
    splits: dict[Path, Split] = {}
    families: dict[tuple[Path, str, str], dict[Path, Split]] = defaultdict(dict)
    for file in files:
        mentions = list(_MENTION.finditer(file.name))
        if split := split_in_name(file.name) or (not mentions and split_called(file.parent.name)):
            splits[file] = split
        elif len(mentions) == 1:
            before, after = file.name[: mentions[0].start()], file.name[mentions[0].end() :]
            families[file.parent, before, after][file] = SPLIT_SPELLINGS[mentions[0][0].lower()]
    for family in families.values():
        splits |= family if len(family) > 1 else {}
    return splits


def _members(
    file: Path, own_splits: Mapping[Path, Split], by_name: Mapping[str, Entry], encoding: str
) -> Members:
    """Empty if the file can't be taken as a list of these images."""
    rows: list[tuple[list[str], Split | None]] = []
    with suppress(InputError, OSError, ValueError, RecursionError, csv.Error):
        if file.suffix.lower() in _TEXT_SUFFIXES and file.stat().st_size <= _MAX_BYTES:
            rows = list(_rows(read_text(file, encoding), own_splits.get(file)))
    members, has_prose = [], False
    for number, (cells, split) in enumerate(rows):
        known = [cell for cell in cells if _find(cell, by_name)]
        split = next(filter(None, map(as_split, cells)), split) if len(cells) > 1 else split
        if split and (known or (number and cells)):  # the first row may be a header
            members.append((max(known, key=len) if known else cells[0], split))
            has_prose |= any(" " in cell and cell not in known for cell in cells)
    # A model's captions of the test images are no list. A table for each split is one.
    splits = set(own_splits.values())
    if has_prose and file in own_splits and not ("train" in splits and len(splits) > 1):
        return []
    return members if any(_find(name, by_name) for name, _ in members) else []


def _rows(text: str, split: Split | None) -> Iterator[tuple[list[str], Split | None]]:
    if re.match(r"\s*[\[{]", text):
        is_lines = re.match(r"\s*\{.*\}\s*\n\s*\{", text)
        values = [
            json.loads(each) for each in (text.split("\n") if is_lines else [text]) if each.strip()
        ]
        yield from _json_rows(values if is_lines else values[0], split)
        return
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    first = lines[:30]
    usual = (each for each in "\t,;|" if 2 * sum(each in line for line in first) > len(first))
    separator = next(usual, None)
    rows = csv.reader(lines, delimiter=separator) if separator else map(_name_and_label, lines)
    yield from (([tidy_path(cell) for cell in row if cell.strip()], split) for row in rows)


def _name_and_label(line: str) -> list[str]:
    name, _, label = line.rpartition(" ")
    return [name, label] if name and (as_split(label) or label.lstrip("-").isdigit()) else [line]


def _json_rows(value: object, split: Split | None) -> Iterator[tuple[list[str], Split | None]]:
    if isinstance(value, list):
        for item in value:
            if isinstance(item, dict):
                yield [tidy_path(v) for v in item.values() if isinstance(v, str)], split
            else:
                yield from _json_rows(item, split)
    elif isinstance(value, dict):
        for key, item in value.items():
            if as_split(item):
                yield [tidy_path(key), item], None
            elif isinstance(item, list | dict):
                yield from _json_rows(item, split_in_name(key) or split)
    else:
        yield [tidy_path(str(value))], split


def _by_any_name(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """Flickr30k's lists leave off the ".jpg", and COCO's hold numbers."""
    by_name = {str(n): entry for name, entry in entries.items() if (n := coco_number(name))}
    by_name |= {name.rpartition(".")[0]: entry for name, entry in entries.items() if "." in name}
    by_id = {str(image_id): entry for entry in entries.values() for image_id in entry.ids}
    return by_id | by_name | dict(entries)


def _find(written: str, by_name: Mapping[str, Entry]) -> Entry | None:
    name = written.rpartition("/")[2]
    found = by_name.get(written) or by_name.get(name)
    return found or (by_name.get(name.rpartition(".")[0]) if is_image_name(name) else None)


def _apply(path: Path, members: Members, by_name: Mapping[str, Entry], findings: Findings) -> None:
    findings.read.append(path)
    for name, split in members:
        if entry := _find(name, by_name):
            entry.splits.add(split)
        else:
            findings.warn(f"{path}: listed images that have no captions are left out", name)
