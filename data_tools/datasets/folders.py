"""Finding the annotation files and split lists in a data set's folder, as it was downloaded."""

import re
from pathlib import Path

from data_tools.datasets.findings import Findings, enumerate_cases
from data_tools.datasets.records import Split
from data_tools.datasets.split_lists import is_split_list
from data_tools.datasets.splits import split_in_name
from data_tools.errors import InputError
from data_tools.io.images import walk_visible

_MAX_DEPTH = 3  # archives are often unpacked into a folder of their own name
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt", ".token")
_KARPATHY = re.compile(r"dataset(_coco|_flickr8k|_flickr30k)\.json")
_COCO = re.compile(r"captions_(?:train|val)(\d{4})\.json")
_NEVER_CAPTIONS = re.compile(r"readme|licen[cs]e|lemma|(expert|crowdflower)annotations")
# What the names of annotation files look like, the most telling first.
_LIKELY_NAMES = (
    r"\.token(\.txt)?$",
    r"caption|^metadata\.|^results\.csv",
    r"\.(csv|tsv|jsonl)$",
    "",
)
_SIGNS_OF = {
    "_coco": r"(train|val)2014",
    "_flickr8k": r"flicke?r_?8k",
    "_flickr30k": r"flickr_?30k|results_20130124",
}


def find_annotation_files(folder: Path, findings: Findings) -> dict[Path, Split | None]:
    """The files to read. Where there is one for each split, their names give the splits."""
    if not folder.is_dir():
        return {folder: None}  # an annotation file itself
    listing = dict(walk_visible(folder, _MAX_DEPTH))
    files = [
        parent / name
        for parent, names in listing.items()
        for name in names
        if name.lower().endswith(_SUFFIXES) and not _NEVER_CAPTIONS.search(name.lower())
    ]
    if karpathy := [file for file in files if _KARPATHY.fullmatch(file.name)]:
        others = [path for path in [*listing, *files] if path not in karpathy]
        return _one_data_set(folder, _fitting(karpathy, others) or karpathy)
    if years := {file: match[1] for file in files if (match := _COCO.fullmatch(file.name))}:
        newest = max(years.values())
        for file in (file for file in years if years[file] != newest):
            findings.warn(f"{folder}: COCO {newest} is read, and not", file.name)
        return _one_data_set(folder, [file for file in years if years[file] == newest])
    for pattern in _LIKELY_NAMES:
        likely = [file for file in files if re.search(pattern, file.name.lower())]
        if likely := [file for file in likely if not is_split_list(file.name)]:
            return _one_data_set(folder, likely)
    raise InputError(
        f"{folder} holds no annotation file (CSV, TSV, JSON, JSONL or Flickr's token file). "
        "Give that file with --data, and the folder of images with --images."
    )


def find_split_lists(data: Path, annotation_file: Path) -> list[Path]:
    """The lists beside the annotations or, failing that, elsewhere in the data set's folder."""
    listing = walk_visible(data, _MAX_DEPTH) if data.is_dir() else walk_visible(data.parent, 0)
    lists = [
        parent / name
        for parent, names in listing
        for name in names
        if is_split_list(name) and parent / name != annotation_file
    ]
    return [path for path in lists if path.parent == annotation_file.parent] or lists


def _fitting(karpathy_files: list[Path], others: list[Path]) -> list[Path]:
    """Karpathy's archive has three data sets' files. Keep those whose data set is here."""
    names = " ".join(path.name for path in others).lower()
    return [
        file
        for file in karpathy_files
        if re.search(_SIGNS_OF[file.stem.removeprefix("dataset")], names)
    ]


def _one_data_set(folder: Path, files: list[Path]) -> dict[Path, Split | None]:
    splits = {file: split_in_name(str(file.relative_to(folder))) for file in files}
    if len(files) > 1 and None not in splits.values() and len(set(splits.values())) == len(files):
        return splits
    # Some archives hold a second copy of themselves, further down.
    outermost = min(files, key=lambda file: len(file.parts))
    if all(_is_copy_below(file, outermost) for file in files):
        return {outermost: None}
    names = enumerate_cases([str(file.relative_to(folder)) for file in files], most=8)
    raise InputError(
        f"{folder} holds several files that could be its annotations: {names}. "
        "Give one of them with --data, and the folder of images with --images."
    )


def _is_copy_below(file: Path, original: Path) -> bool:
    return file == original or (
        file.name == original.name
        and file.is_relative_to(original.parent)
        and file.stat().st_size == original.stat().st_size
    )
