"""Choosing the annotation files in a data set's folder, as it was downloaded."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from data_tools.datasets.annotations import Annotations
from data_tools.datasets.findings import Findings, NoCaptionsError, enumerate_cases
from data_tools.datasets.formats import format_suffix, other_format
from data_tools.datasets.image_files import IMAGE_SUFFIX, MAX_DEPTH
from data_tools.datasets.records import Split
from data_tools.datasets.sidecars import pair_with_images
from data_tools.datasets.split_lists import NOT_CAPTIONS, is_split_list
from data_tools.datasets.splits import split_in_name
from data_tools.datasets.workbooks import WORKBOOK_SUFFIXES
from data_tools.errors import InputError
from data_tools.io.images import IMAGE_SUFFIXES, walk_visible

_TEXT_SUFFIXES = (".json", ".jsonl", ".ndjson", ".jsonlines", ".csv", ".tsv", ".txt", ".token")
_PACKED_SUFFIXES = (".parquet", *WORKBOOK_SUFFIXES, *(f"{each}.gz" for each in _TEXT_SUFFIXES))
_KARPATHY = re.compile(r"dataset(_coco|_flickr8k|_flickr30k)\.json")
_COCO = re.compile(r"captions_(?:train|val)(\d{4})\.json")
# What the names of annotation files look like, the most telling first.
_LIKELY_NAMES = (
    r"\.token(\.txt)?$",
    r"caption|^metadata\.|^results\.csv",
    r"\.(csv|tsv|jsonl)$",
    r"\.(nd)?json$",
)
_SIGNS_OF = {
    "_coco": r"(train|val)2014",
    "_flickr8k": r"flicke?r_?8k",
    "_flickr30k": r"flickr_?30k|results_20130124",
}
_SHARD = re.compile(
    r"[-_.]?\d+-of-\d+(-[0-9a-f]+)?|(part|shard|chunk)[-_.]?\d+|^\d+(?=\.parquet)|\d+(?=\.tar$)"
)
_HEAD_BYTES = 2**16


@dataclass(frozen=True)
class Candidates:
    groups: list[list[Path]]
    """Files that could be the annotations, the likeliest first. A folder stands for sidecars."""
    files: list[Path]
    """All that are of a kind that is read, less the sidecars."""
    sidecars: set[Path]


def find_annotation_files(
    folder: Path, findings: Findings, images: Path | None = None
) -> Candidates:
    listing = dict(walk_visible(folder, MAX_DEPTH))
    files = [
        parent / name
        for parent, names in listing.items()
        for name in names
        if name.lower().endswith((*_TEXT_SUFFIXES, *_PACKED_SUFFIXES, ".tar"))
    ]
    shards = [file for file in files if file.suffix.lower() == ".tar"]
    # img2dataset writes these beside each shard.
    logs = {f.with_name(f.stem + end) for f in shards for end in (".parquet", "_stats.json")}
    files = [file for file in files if file not in logs and file.suffix.lower() != ".tar"]
    sidecars = pair_with_images(listing, listing)
    if images and len(sidecars) < 2:
        sidecars |= pair_with_images(listing, dict(walk_visible(images, MAX_DEPTH)))
    # By chance, data.json may lie beside a data.png.
    counts = Counter(file.suffix.lower() for file in sidecars)
    files = [file for file in files if file not in sidecars or counts[file.suffix.lower()] == 1]

    left = [file for file in files if not NOT_CAPTIONS.search(file.name.lower())]
    lists = [file for file in left if is_split_list(file.name)]
    packed = [file for file in left if file.name.lower().endswith(_PACKED_SUFFIXES)]
    texts = [file for file in left if file not in lists and file not in packed]
    groups = [
        _of_a_public_data_set(folder, texts, [*listing, *left], findings),
        *([f for f in texts if re.search(name, f.name.lower())] for name in _LIKELY_NAMES),
        [folder] if max(counts.values(), default=0) > 1 else [],
        texts,
        shards,
        [file for file in packed if re.search(_LIKELY_NAMES[1], file.name.lower())],
        packed,
        lists,
        [folder] if sidecars else [],
    ]
    if not any(groups):
        raise _no_annotations(folder, listing)
    files += [shard for shard in shards if _SHARD.search(shard.name)]
    return Candidates([group for group in groups if group], files, set(sidecars))


def read_likeliest(
    folder: Path, candidates: Candidates, read: Callable[[Path], Annotations], findings: Findings
) -> list[tuple[Annotations, Split | None]]:
    """Read the first group that holds captions. A file for each split gives its name's split."""
    failures: dict[Path, NoCaptionsError] = {}

    @cache
    def attempt(file: Path) -> Annotations | None:
        try:
            return read(file)
        except NoCaptionsError as error:
            failures[file] = error
            return None

    def may_hold_captions(file: Path) -> bool:
        try:
            return attempt(file) is not None
        except InputError:
            return True

    for group in candidates.groups:
        if (splits := _one_data_set(folder, group)) is None:
            splits = _among_several(folder, list(filter(may_hold_captions, group)))
        if found := [(each, split) for file, split in splits.items() if (each := attempt(file))]:
            for file in splits.keys() & failures.keys():
                fault = f"{folder}: files without captions are passed over"
                findings.warn(fault, _within(folder, file))
            return found
    raise next(iter(failures.values()))


def note_passed_over(
    folder: Path, candidates: Candidates, names: Collection[str], findings: Findings
) -> None:
    """List what was not read, with a warning if it seems to say something of the images."""
    read = {*findings.read, *(candidates.sidecars if folder in findings.read else ())}
    unread = [file for file in candidates.files if file not in read]
    if folder not in read and not candidates.sidecars <= read:
        unread = [*(file for file in unread if file not in candidates.sidecars), folder]
    findings.passed_over += [file for file in unread if file not in findings.passed_over]
    named = {case for cases in findings.warnings.values() for case in cases}
    stems = {name.rpartition(".")[0] or name for name in names} if unread else set()
    for file in unread:
        name = _within(folder, file)
        is_expected = (
            NOT_CAPTIONS.search(file.name.lower())
            or _KARPATHY.fullmatch(file.name)
            or _COCO.fullmatch(file.name)
            or any(_is_copy_below(file, other) for other in findings.read)
        )
        if not (is_expected or named & {name, file.name}) and _speaks_of_images(file, stems):
            used = enumerate_cases([_within(folder, each) for each in findings.read], most=3)
            remedy = f"move {used} away" if file == folder else "name it with --data"
            fault = f"{folder}: SimNet reads {used} and passes over this (to read it, {remedy})"
            findings.warn(fault, name)


def _within(folder: Path, file: Path) -> str:
    return "the text files beside the images" if file == folder else str(file.relative_to(folder))


def _speaks_of_images(file: Path, stems: set[str]) -> bool:
    if not file.name.lower().endswith(_TEXT_SUFFIXES) or file.is_dir():
        return True
    with suppress(OSError), file.open("rb") as opened:
        head = opened.read(_HEAD_BYTES).replace(b"\0", b"").decode(errors="ignore")
        firsts = re.findall(r'(?m)(?:^|")([\w-]+)[\s,;|#"]', head)
        names_a_file = re.search(rf'{IMAGE_SUFFIX}\b|"image_id"', head) is not None
        return names_a_file or not stems.isdisjoint(firsts)
    return True


def _of_a_public_data_set(
    folder: Path, files: list[Path], everything: list[Path], findings: Findings
) -> list[Path]:
    if karpathy := [file for file in files if _KARPATHY.fullmatch(file.name)]:
        # Karpathy's archive has three data sets' files. Keep those whose data set is here.
        names = " ".join(path.name for path in everything if path not in karpathy).lower()
        signs = {file: _SIGNS_OF[file.stem.removeprefix("dataset")] for file in karpathy}
        return [file for file in karpathy if re.search(signs[file], names)] or karpathy
    years = {file: match[1] for file in files if (match := _COCO.fullmatch(file.name))}
    newest = max(years.values(), default=None)
    for file in (file for file in years if years[file] != newest):
        findings.warn(f"{folder}: COCO {newest} is read, and not", file.name)
    return [file for file in years if years[file] == newest]


def _one_data_set(folder: Path, files: Sequence[Path]) -> dict[Path, Split | None] | None:
    """The files with their splits, if they are one file's shards, or one file for each split."""
    wholes = {file: file.parent / _SHARD.sub("", file.name) for file in files}
    if (count := len(set(wholes.values()))) <= 1:
        return dict.fromkeys(files)
    splits = {file: split_in_name(str(file.relative_to(folder))) for file in files}
    if None not in splits.values() and len(set(splits.values())) == count:
        return splits
    # Some archives hold a second copy of themselves, further down.
    outermost = min(files, key=lambda file: len(file.parts))
    return {outermost: None} if all(_is_copy_below(file, outermost) for file in files) else None


def _among_several(folder: Path, files: Sequence[Path]) -> dict[Path, Split | None]:
    """Prefer a file for each split to one file with all images, which states no splits."""
    if (splits := _one_data_set(folder, files)) is not None:
        return splits
    of_splits = [file for file in files if split_in_name(str(file.relative_to(folder)))]
    if (splits := _one_data_set(folder, of_splits)) and "train" in splits.values():
        return splits
    names = enumerate_cases([_within(folder, file) for file in files], most=8)
    raise InputError(
        f"{folder} holds several files that could be its annotations: {names}. Give one of them "
        "with --data and the folder of images with --images, or move the others away."
    )


def _is_copy_below(file: Path, original: Path) -> bool:
    return file == original or (
        file.name == original.name
        and file.is_relative_to(original.parent)
        and file.stat().st_size == original.stat().st_size
    )


def _no_annotations(folder: Path, listing: dict[Path, list[str]]) -> InputError:
    files = [parent / name for parent, names in listing.items() for name in names]
    counts = Counter(format_suffix(file) or "no suffix" for file in files).most_common(5)
    found = ", ".join(f"{count:,} x {suffix[:20]}" for suffix, count in counts) or "no file"
    others = (other_format(file) for file in files if format_suffix(file) not in IMAGE_SUFFIXES)
    remedy = next(
        filter(None, others), "Give that file with --data, and this folder with --images."
    )
    return InputError(
        f"{folder} holds no annotation file, such as a table, JSON or a .txt file beside each "
        f"image. It has {found}. {remedy}"
    )
