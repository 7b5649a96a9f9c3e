"""From a `DataSource` to a `Dataset`: read the captions, find the images, settle the splits."""

import gc
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from data_tools.datasets.annotations import Annotations, Entry
from data_tools.datasets.copies import with_same_bytes, with_same_captions
from data_tools.datasets.filters import check_one_language
from data_tools.datasets.findings import Findings, describe, enumerate_cases
from data_tools.datasets.folders import find_annotation_files, note_passed_over, read_likeliest
from data_tools.datasets.formats import read_annotations
from data_tools.datasets.image_files import MAX_DEPTH, ImageFolder, unique_names
from data_tools.datasets.records import SPLITS, Dataset, DataSource, Example, Split
from data_tools.datasets.scenes import built_in_scenes
from data_tools.datasets.split_folders import splits_of_folders
from data_tools.datasets.split_lists import apply_lists
from data_tools.datasets.splits import seeded_splits, split_in_name
from data_tools.errors import InputError
from data_tools.io.progress import warn

CASES_SHOWN = 5


def load_dataset(
    source: DataSource, *, need_images: bool = True, need_splits: bool = True
) -> Dataset:
    """Read a data set in any known format. The order of its rows doesn't matter.

    What was left out or repaired is in the result's `problems`. What only the user can settle
    raises `InputError`. With `need_images=False`, no image file need be there. With
    `need_splits=False`, as for references, splits are not searched for in folders and other files.
    """
    findings = Findings()
    examples = read_examples(source, findings, need_images=need_images, need_splits=need_splits)
    if findings.errors:
        raise InputError("\n".join(describe(findings.errors, CASES_SHOWN)))
    return Dataset(examples, describe(findings.warnings, CASES_SHOWN), findings.stated_splits)


def open_dataset(
    source: DataSource, *, need_images: bool = True, need_splits: bool = True
) -> Dataset:
    """As `load_dataset`, with a warning for each problem."""
    dataset = load_dataset(source, need_images=need_images, need_splits=need_splits)
    for problem in dataset.problems:
        warn(problem)
    return dataset


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which would spend a third of the reading time scanning."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_collector_paused()
def read_examples(
    source: DataSource, findings: Findings, *, need_images: bool, need_splits: bool = True
) -> tuple[Example, ...]:
    """Read all that can be read, and note every fault instead of stopping at the first."""
    data = Path(source.data or built_in_scenes()).expanduser()
    images = ImageFolder(
        Path(source.images or (data if data.is_dir() else data.parent)).expanduser()
    )
    read = partial(read_annotations, source=source, images=images, need_images=need_images)
    candidates = None
    if data.is_dir():
        candidates = find_annotation_files(data, findings, images.root if source.images else None)
    files = read_likeliest(data, candidates, read, findings) if candidates else [(read(data), None)]
    by_written_path, own_paths = _merged(files, data, images, findings)
    names = unique_names(by_written_path)
    entries = {names[written]: entry for written, entry in by_written_path.items()}
    written_paths = {name: written for written, name in names.items()}

    if not _has_splits(entries):
        apply_lists(source, data, entries, findings, search=need_splits)
        if need_splits and entries and len(findings.read) == len(files):  # no list was used
            _search_folders(source, data, entries, written_paths, images, findings)
        if _has_splits(entries) and not any("train" in each.splits for each in entries.values()):
            for entry in entries.values():
                entry.splits = entry.splits or ("train",)
    if candidates:
        note_passed_over(data, candidates, entries, findings)
    if findings.unmatched and not entries:
        raise InputError(f"No record fits --where: {enumerate_cases(findings.unmatched, most=3)}.")
    if not (source.literal or source.keep_copies):
        check_one_language(source.where, data, findings)
    entries = _usable(entries, data, findings)

    paths: dict[str, Path] = {}
    if need_images and entries:
        paths = _find_files(entries, written_paths, own_paths, images, findings)
        entries = {name: entries[name] for name in paths}
    if not entries and not findings.errors:
        faults = describe(findings.warnings, CASES_SHOWN)
        raise InputError("\n".join([f"{data} holds no image with a caption.", *faults]))

    def copies_among(names: list[str]) -> list[list[str]]:
        if source.keep_copies or source.literal or not need_splits:
            return []
        written = [written_paths[name] for name in names]
        may_search = data.is_dir() or source.images or images.seems_to_hold(written)
        return _copies(
            {n: entries[n] for n in names}, written_paths, images if may_search else None
        )

    splits = _settle_splits(entries, source.split_seed, copies_among, data, findings)
    return tuple(
        Example(
            name,
            min(entry.ids, key=str) if len(entry.ids) > 1 else (entry.ids or (name,))[0],
            paths.get(name),
            splits[name],
            tuple(entry.captions),
            min(entry.other_ids) if len(entry.other_ids) == 1 else None,
        )
        for name, entry in entries.items()
    )


def _merged(
    files: Sequence[tuple[Annotations, Split | None]],
    data: Path,
    images: ImageFolder,
    findings: Findings,
) -> tuple[dict[str, Entry], dict[str, str]]:
    """The entries by a path that is unique among all files, and that path as its file has it."""
    for annotations, _ in files:
        findings.read.append(annotations.path)
        findings.absorb(annotations.findings)
    if len(files) == 1 and files[0][1] is None:
        return files[0][0].entries, {}
    # train/metadata.jsonl and test/metadata.jsonl can each have a 1.jpg of their own.
    in_own_folders = len({annotations.path.parent for annotations, _ in files}) > 1
    merged: dict[str, Entry] = {}
    own_paths: dict[str, str] = {}
    mentions = Counter(written for annotations, _ in files for written in annotations.entries)
    for annotations, split in files:
        folder = annotations.path.parent.relative_to(data).as_posix() if in_own_folders else None
        for written, entry in annotations.entries.items():
            if split and not entry.splits:
                entry.add_split(split)
            is_namesake = split and not folder and mentions[written] > 1
            path = f"{folder}/{written}" if folder else written
            if is_namesake and (entry.stored or images.find_in_split(written, split)):
                path = f"{split}/{written}"
            own_paths[path] = written
            if (earlier := merged.setdefault(path, entry)) is not entry:
                earlier.absorb(entry)
    return merged, own_paths


def _has_splits(entries: dict[str, Entry]) -> bool:
    return any(entry.splits for entry in entries.values())


def _search_folders(
    source: DataSource,
    data: Path,
    entries: dict[str, Entry],
    written_paths: dict[str, str],
    images: ImageFolder,
    findings: Findings,
) -> None:
    """Take the splits from the images' folders. If there are none, say what came near."""
    file = findings.read[0]
    # A file of one split may draw on several folders, as Karpathy's training split of COCO does.
    if (own := split_in_name(file.name) if file.is_file() else None) is None:
        depth = MAX_DEPTH if data.is_dir() or source.images else MAX_DEPTH - 1
        if splits := splits_of_folders(written_paths, images, depth, data, findings):
            if source.literal:
                return findings.note_literal("the splits in the images' folders are not used")
            for name, split in splits.items():
                entries[name].add_split(split)
            return
    elif own != "train":
        findings.doubt_splits(
            f"{file}: it seems to be a {own} split, but all splits are drawn from it",
            f"--split-seed {source.split_seed}",
        )
    if source.literal and findings.split_doubts:
        findings.note_literal("only plainly named lists and columns give splits")
    findings.absorb(Findings(warnings=findings.split_doubts))


def _copies(
    entries: dict[str, Entry], written_paths: dict[str, str], images: ImageFolder | None
) -> list[list[str]]:
    """The files count even if only features are needed, so that all commands split alike."""
    by_digest, files = defaultdict(list), {}
    for name, entry in entries.items():
        if entry.stored and entry.stored.digest:
            by_digest[entry.stored.digest].append(name)
        elif entry.stored:
            files[name] = entry.stored.file
        elif images and (found := images.find(written_paths[name], name)):
            files[name] = found[0]
    captions = {name: entry.captions for name, entry in entries.items()}
    return [*by_digest.values(), *with_same_bytes(files), *with_same_captions(captions)]


def _usable(entries: dict[str, Entry], data: Path, findings: Findings) -> dict[str, Entry]:
    """The entries that have captions and, if any has, a split. In the order of their names."""
    has_splits = _has_splits(entries)
    usable = {}
    for name in sorted(entries):
        entry = entries[name]
        if len(entry.splits) > 1:
            splits = " and ".join(split for split in SPLITS if split in entry.splits)
            fault = f"{data}: images are in two splits (keep each in one)"
            findings.refuse(fault, f"{name} ({splits})")
        if len(entry.ids) > 1:
            findings.warn(f"{data}: images that are repeated under several ids count once", name)
        if not entry.captions:
            findings.warn(f"{data}: images without captions are left out", name)
        elif has_splits and not entry.splits:
            findings.warn(f"{data}: images in no split are left out", name)
        else:
            usable[name] = entry
    return usable


def _find_files(
    entries: dict[str, Entry],
    written_paths: dict[str, str],
    own_paths: dict[str, str],
    images: ImageFolder,
    findings: Findings,
) -> dict[str, Path]:
    if not (root := images.root).is_dir():
        raise InputError(f"--images {root} is not a folder. Check the path.")

    def find(name: str, entry: Entry) -> list[Path]:
        written = written_paths[name]
        files = [entry.stored.file] if entry.stored else images.find(written, name)
        if len(files) != 1 and entry.splits:  # each split may have a folder of its own
            own = own_paths.get(written, written)
            in_split = images.find_in_split(own, min(entry.splits))
            return in_split or files or (images.find_in_split(own, None) if own != written else [])
        return files

    found = {name: find(name, entry) for name, entry in entries.items()}
    if not any(found.values()):
        fault = f"{root} holds none of the images (name their folder with --images)"
        findings.refuse(fault, enumerate_cases(list(entries), most=3))
        return {}
    for name, files in found.items():
        if len(files) > 1:
            fault = f"{root}: different files fit one name (write the folder too, or use --images)"
            findings.refuse(fault, " or ".join(str(file.relative_to(root)) for file in files[:3]))
        elif not files and set(entries[name].splits) - {"train"}:
            # Scores on part of a split would pass for scores on all of it.
            fault = f"{root}: val or test images are missing (add them, or take them off the split)"
            findings.refuse(fault, name)
        elif not files:
            findings.warn(f"{root}: missing images are left out", name)
    paths = {name: files[0] for name, files in found.items() if files}
    first_names: dict[Path, str] = {}
    for name, path in paths.items():
        if (first := first_names.setdefault(path, name)) != name and not entries[name].stored:
            fault = f"{root}: one file is named in two ways (spell it the same in every row)"
            findings.refuse(fault, f"{first} = {name}")
    return paths


def _settle_splits(
    entries: dict[str, Entry],
    seed: int,
    copies_among: Callable[[list[str]], list[list[str]]],
    data: Path,
    findings: Findings,
) -> dict[str, Split]:
    splits = {name: min(entry.splits) for name, entry in entries.items() if entry.splits}
    findings.stated_splits = frozenset(splits.values())
    if not splits:
        return seeded_splits(entries, seed, copies=copies_among(list(entries)))
    if "val" not in splits.values():
        training = [name for name, split in splits.items() if split == "train"]
        splits |= seeded_splits(training, seed, with_test=False, copies=copies_among(training))
        if count := list(splits.values()).count("val"):
            fault = f"{data}: it has no val split, so training images are held out for one"
            findings.warn(fault, f"{count:,} of {len(training):,}")
    elif seed:
        findings.warn(
            f"{data}: it names its own splits, so this doesn't change them", f"--split-seed {seed}"
        )
    return splits
