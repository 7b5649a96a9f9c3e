"""From a `DataSource` to a `Dataset`: read the captions, find the images, settle the splits."""

from pathlib import Path

from data_tools.datasets.annotations import Entry
from data_tools.datasets.findings import Findings, describe, enumerate_cases
from data_tools.datasets.folders import find_annotation_files, find_split_lists
from data_tools.datasets.formats import read_annotations
from data_tools.datasets.image_files import ImageFolder, unique_names
from data_tools.datasets.records import SPLITS, Dataset, DataSource, Example, Split
from data_tools.datasets.scenes import built_in_scenes
from data_tools.datasets.split_lists import apply_split_lists
from data_tools.datasets.splits import seeded_splits
from data_tools.errors import InputError
from data_tools.io.progress import warn

CASES_SHOWN = 5


def load_dataset(source: DataSource, *, need_images: bool = True) -> Dataset:
    """Read a data set in any known format. The order of its rows doesn't matter.

    What was left out or repaired is in the result's `problems`. What only the user can settle
    raises `InputError`. With `need_images=False`, no image file is looked for.
    """
    findings = Findings()
    examples = read_examples(source, findings, need_images=need_images)
    if findings.errors:
        raise InputError("\n".join(describe(findings.errors, CASES_SHOWN)))
    return Dataset(examples, describe(findings.warnings, CASES_SHOWN))


def open_dataset(source: DataSource, *, need_images: bool = True) -> Dataset:
    """As `load_dataset`, with a warning for each problem."""
    dataset = load_dataset(source, need_images=need_images)
    for problem in dataset.problems:
        warn(problem)
    return dataset


def read_examples(
    source: DataSource, findings: Findings, *, need_images: bool
) -> tuple[Example, ...]:
    """Read all that can be read, and note every fault instead of stopping at the first."""
    data = Path(source.data or built_in_scenes()).expanduser()
    files = find_annotation_files(data, findings)
    by_written_path = _read_entries(files, data, source, findings)
    names = unique_names(by_written_path)
    entries = {names[written]: entry for written, entry in by_written_path.items()}
    if not any(entry.splits for entry in entries.values()):
        lists = find_split_lists(data, next(iter(files)))
        apply_split_lists(lists, entries, source.encoding, findings)
    entries = _usable(entries, data, findings)

    paths: dict[str, Path] = {}
    if need_images and entries:
        root = Path(source.images or (data if data.is_dir() else data.parent)).expanduser()
        written_paths = {name: written for written, name in names.items()}
        paths = _find_files(entries, written_paths, root, findings)
        entries = {name: entries[name] for name in paths}
    if not entries and not findings.errors:
        faults = describe(findings.warnings, CASES_SHOWN)
        raise InputError("\n".join([f"{data} holds no image with a caption.", *faults]))

    splits = _settle_splits(entries, source.split_seed, data, findings)
    return tuple(
        Example(
            name=name,
            id=min(entry.ids, key=str, default=name),
            path=paths.get(name),
            split=splits[name],
            captions=tuple(sorted(entry.captions)),
        )
        for name, entry in entries.items()
    )


def _read_entries(
    files: dict[Path, Split | None], data: Path, source: DataSource, findings: Findings
) -> dict[str, Entry]:
    # train/metadata.jsonl and test/metadata.jsonl can each have a 1.jpg of their own.
    in_own_folders = len({file.parent for file in files}) > 1
    merged: dict[str, Entry] = {}
    for file, split in files.items():
        prefix = f"{file.parent.relative_to(data).as_posix()}/" if in_own_folders else ""
        for written, entry in read_annotations(file, source, findings).entries.items():
            if split and not entry.splits:
                entry.splits.add(split)
            if (earlier := merged.setdefault(prefix + written, entry)) is not entry:
                earlier.absorb(entry)
    return merged


def _usable(entries: dict[str, Entry], data: Path, findings: Findings) -> dict[str, Entry]:
    """The entries that have captions and, if any has, a split. In the order of their names."""
    has_splits = any(entry.splits for entry in entries.values())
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
    entries: dict[str, Entry], written_paths: dict[str, str], root: Path, findings: Findings
) -> dict[str, Path]:
    if not root.is_dir():
        raise InputError(f"--images {root} is not a folder. Check the path.")
    folder = ImageFolder(root)
    found = {name: folder.find(written_paths[name], name) for name in entries}
    if not any(found.values()):
        fault = f"{root} holds none of the images (name their folder with --images)"
        findings.refuse(fault, enumerate_cases(list(entries), most=3))
        return {}
    for name, files in found.items():
        if len(files) > 1:
            fault = f"{root}: different files fit one name (write the folder too, or use --images)"
            findings.refuse(fault, " or ".join(str(file.relative_to(root)) for file in files[:3]))
        elif not files and entries[name].splits - {"train"}:
            # Scores on part of a split would pass for scores on all of it.
            fault = f"{root}: val or test images are missing (add them, or take them off the split)"
            findings.refuse(fault, name)
        elif not files:
            findings.warn(f"{root}: missing images are left out", name)
    paths = {name: files[0] for name, files in found.items() if files}
    first_names: dict[Path, str] = {}
    for name, path in paths.items():
        if (first := first_names.setdefault(path, name)) != name:
            fault = f"{root}: one file is named in two ways (spell it the same in every row)"
            findings.refuse(fault, f"{first} = {name}")
    return paths


def _settle_splits(
    entries: dict[str, Entry], seed: int, data: Path, findings: Findings
) -> dict[str, Split]:
    splits = {name: min(entry.splits) for name, entry in entries.items() if entry.splits}
    if not splits:
        return seeded_splits(entries, seed)
    if "val" not in splits.values():
        training = [name for name, split in splits.items() if split == "train"]
        splits |= seeded_splits(training, seed, with_test=False)
        if count := list(splits.values()).count("val"):
            fault = f"{data}: it has no val split, so training images are held out for one"
            findings.warn(fault, f"{count:,} of {len(training):,}")
    elif seed:
        findings.warn(
            f"{data}: it names its own splits, so this changes nothing", f"--split-seed {seed}"
        )
    return splits
