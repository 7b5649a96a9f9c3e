"""Splits that are given as lists of images beside the captions, as Flickr8k's are."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from data_tools.datasets.annotations import Entry
from data_tools.datasets.findings import Findings
from data_tools.datasets.image_files import MAX_DEPTH, coco_number, is_image_name, tidy_path
from data_tools.datasets.records import DataSource, Split
from data_tools.datasets.splits import SPLIT_SPELLINGS, as_split, split_called, split_in_name
from data_tools.errors import InputError
from data_tools.io.images import IMAGE_SUFFIXES, walk_visible
from data_tools.io.text_files import is_json_lines, json_lines, parse_json, read_text

NOT_CAPTIONS = re.compile(
    r"readme|licen[cs]e|lemma|(expert|crowdflower)annotations"
    r"|^(instances|person_keypoints|stuff|panoptic|image_info)_(train|val|test|unlabeled)"
)

_SPLIT_WORD = "|".join(sorted(SPLIT_SPELLINGS, key=len, reverse=True))
_PLAIN_NAME = re.compile(rf"(?i)(?!.*caption)(.*[._-])?({_SPLIT_WORD})(_?images)?(_list)?\.txt")
_MENTION = re.compile(rf"(?i){_SPLIT_WORD}")
_LIST_NAME = re.compile(rf"(?i){_SPLIT_WORD}|split|partition|eval|h[oe]ld_?out")
_NAME_IN_A_SPLITS_FOLDER = re.compile(r"(?i)(image|img|file)s|(image|img|file)?_?(ids|list|names)")
_TEXT_SUFFIX = re.compile(r"(?i)\.(txt|li?st|[ct]sv|jsonl?)")
_SUFFIX = re.compile(r"(?i)\.(txt|li?st|[ct]sv|jsonl?|npy|pkl|pickle|mat|xlsx|parquet|ya?ml|gz)$")
_BETWEEN_CELLS = re.compile(rf"(?i)[\t,;|]| (?=(?:-?\d+|{_SPLIT_WORD})$)")
_MAX_BYTES = 2**24  # a list of all of COCO's images has a third of this
_REMEDY = (
    "if they hold captions, keep them in one format and give their folder with --data; otherwise "
    "name this data's images on the lines of train.txt, val.txt and test.txt"
)

Members = list[tuple[str, Split]]


def is_split_list(file_name: str) -> bool:
    """Whether the name alone shows it."""
    return bool(_PLAIN_NAME.fullmatch(file_name))


def find_split_lists(data: Path, annotation_file: Path) -> list[Path]:
    """The plainly named lists beside the annotations or else elsewhere in the data set's folder."""
    lists = [f for f in _files_near(data) if is_split_list(f.name) and f != annotation_file]
    return _nearest(lists, annotation_file)


def apply_lists(
    source: DataSource, data: Path, entries: Mapping[str, Entry], findings: Findings, search: bool
) -> None:
    """Plainly named lists and, with `search`, any file whose name mentions splits."""
    main, near = findings.read[0], _files_near(data) if search else []
    if search and source.images and not near:
        near = _files_near(Path(source.images).expanduser(), 1)
    plain = find_split_lists(data, main)
    files = [file for file in dict.fromkeys([*plain, *near]) if file not in findings.read]
    own, by_name = _splits_of_files(files), _by_any_name(entries) if files else {}
    has_all_splits = "train" in own.values() and len(set(own.values())) > 1

    def members(file: Path, split: Split | None) -> Members:
        # Beside train.json, val.json holds other images' captions, and may be large.
        if file.suffix == main.suffix != ".txt" and split_in_name(main.name):
            return []
        return _members(file, split, by_name, source.encoding, has_all_splits or file not in own)

    listed: set[Split] = set()
    for group in (plain, [f for f in files if f not in plain and not source.literal]):
        found = {f: [m for m in members(f, own.get(f)) if m[1] not in listed] for f in group}
        # A list may contradict those in use, as an older one does. Then those decide.
        usable = [
            file
            for file in _nearest([file for file in found if found[file]], main)
            if not any((entry := _find(name, by_name)) and entry.splits for name, _ in found[file])
        ]
        listed |= {split for file in usable for _, split in found[file]}
        # Alone, a list of training images is as likely to be a sample of them.
        for file in usable if group is plain or listed - {"train"} else ():
            findings.read.append(file)
            for name, split in found[file]:
                if entry := _find(name, by_name):
                    entry.add_split(split)
                else:
                    findings.warn(f"{file}: listed images that have no captions are left out", name)

    listed = {split for entry in entries.values() for split in entry.splits}
    for file in (file for file in files if search and file not in findings.read):
        findings.passed_over.append(file)
        fault = f"{file.parent}: files that look like splits are passed over ({_REMEDY})"
        if listed and file in own and own[file] not in listed:
            findings.warn(fault, file.name)
        elif file in own or "split" in file.name.lower() or members(file, "test"):
            findings.doubt_splits(fault, file.name)


def _files_near(data: Path, depth: int = MAX_DEPTH) -> list[Path]:
    """Those that may be lists by their names. A test_01.txt beside test_01.jpg is none."""
    files = []
    for folder, names in (
        walk_visible(data, depth) if data.is_dir() else walk_visible(data.parent, 0)
    ):
        stems = {name: name.rpartition(".")[0] for name in names if _SUFFIX.search(name)}
        images = {
            n.rpartition(".")[0] for n in names if stems and n.lower().endswith(IMAGE_SUFFIXES)
        }
        paired = images.intersection(stems.values())
        is_a_split = data.is_dir() and folder != data and split_called(folder.name)
        for name, stem in stems.items():
            if NOT_CAPTIONS.search(name.lower()) or (len(paired) > 1 and stem in paired):
                continue
            if _LIST_NAME.search(stem) or (is_a_split and _NAME_IN_A_SPLITS_FOLDER.fullmatch(stem)):
                files.append(folder / name)
    return files


def _nearest(lists: list[Path], annotation_file: Path) -> list[Path]:
    return [path for path in lists if path.parent == annotation_file.parent] or lists


def _splits_of_files(files: Sequence[Path]) -> dict[Path, Split]:
    """The split in "mytest" counts only beside a name such as "mytrain", or "latest" would too."""
    splits: dict[Path, Split] = {}
    families: dict[Path, dict[Path, Split]] = defaultdict(dict)
    for file in files:
        mentions = _MENTION.findall(file.name)
        if split := split_in_name(file.name) or (not mentions and split_called(file.parent.name)):
            splits[file] = split
        elif len(mentions) == 1:
            family = file.with_name(_MENTION.sub("*", file.name))
            families[family][file] = SPLIT_SPELLINGS[mentions[0].lower()]
    for members in families.values():
        splits |= members if len(members) > 1 else {}
    return splits


def _members(
    file: Path, own: Split | None, by_name: Mapping[str, Entry], encoding: str, may_be_a_table: bool
) -> Members:
    """Empty if the file can't be taken as a list of these images."""
    if is_split_list(file.name):
        names = [tidy_path(line) for line in read_text(file, encoding).split("\n") if line.strip()]
        if own and any(_find(name, by_name) for name in names):
            return [(name, own) for name in names]
    try:
        is_small_text = _TEXT_SUFFIX.fullmatch(file.suffix) and file.stat().st_size <= _MAX_BYTES
        rows = list(_rows(read_text(file, encoding), file, own)) if is_small_text else []
    except (InputError, OSError, RecursionError):
        return []
    members = []
    for number, (cells, split) in enumerate(rows):
        known = [cell for cell in cells if _find(cell, by_name)]
        split = next(filter(None, map(as_split, cells)), split) if len(cells) > 1 else split
        if split and (known or (number and cells)):  # the first row may be a header
            members.append((max(known, key=len) if known else cells[0], split))
            if not may_be_a_table and any(" " in cell and cell not in known for cell in cells):
                return []  # a model's captions of the test images are no list
    return members if any(_find(name, by_name) for name, _ in members) else []


def _rows(text: str, file: Path, split: Split | None) -> Iterator[tuple[list[str], Split | None]]:
    if is_json_lines(text, file.suffix):
        yield from _json_rows([value for _, value in json_lines(text, file)], split)
    elif text.lstrip().startswith(("[", "{")):
        yield from _json_rows(parse_json(text, file), split)
    else:
        for line in filter(None, map(str.strip, text.split("\n"))):
            yield [tidy_path(c.strip(' "')) for c in _BETWEEN_CELLS.split(line) if c.strip()], split


def _json_rows(value: object, split: Split | None) -> Iterator[tuple[list[str], Split | None]]:
    if isinstance(value, dict):
        for key, item in value.items():
            if as_split(item):
                yield [tidy_path(key), item], None
            elif isinstance(item, list | dict):
                yield from _json_rows(item, split_in_name(key) or split)
    for item in value if isinstance(value, list) else ():
        texts = [v for v in item.values() if isinstance(v, str)] if type(item) is dict else [item]
        yield [tidy_path(str(text)) for text in texts], split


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
