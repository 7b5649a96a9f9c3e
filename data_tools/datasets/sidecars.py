"""A text file for each image, in a folder or in a tar shard. An image's files are one record."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from data_tools.datasets.annotations import Annotations, Records, StoredImage
from data_tools.datasets.fields import Record, parse_cell
from data_tools.datasets.findings import NoCaptionsError
from data_tools.datasets.image_files import name_key
from data_tools.io.images import IMAGE_SUFFIXES, walk_visible
from data_tools.io.text_files import EncodingError, parse_json, read_text

Listing = Mapping[Path, list[str]]

_SUFFIXES = (".caption", ".txt", ".json")
_UNCLEAR_SHARE = 1 / 3  # now and then, one of several captions has two sentences
_CUT_AT = 46  # Google Photos cuts a sidecar's name there
_NUMBERED_COPY = re.compile(r"(.+?)(\.[a-z]{3,4})(?:\.[^.]*)?(\(\d+\))")
_FENCED = re.compile(r"(?s)```\w*\n(.*)```")
_HEADING = re.compile(r"#{1,6} .*|\*\*.*|.*:")
_BULLET = re.compile(r"([-*•]|\d{1,2}[.)]) ")
_MARKDOWN = re.compile(r"^(?:#{1,6} |[-*•] |\d{1,2}[.)] |-{3,}$)|\*\*")
_SENTENCE_BREAK = re.compile(r"\w\w\w[.!?] +[A-Z]|。.")


def pair_with_images(listing: Listing, images: Listing) -> dict[Path, tuple[str, list[Path]]]:
    """The files that are named after an image, each with its kind and the images that fit.

    fox.txt and fox.jpg.txt are of the kind "txt", and fox.de.txt is of the kind "de.txt".
    """
    texts = list(_files(listing, _SUFFIXES))
    by_name: dict[str, dict[Path, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for image in _files(images, IMAGE_SUFFIXES) if texts else ():
        key = name_key(image.name)
        for name in {key, key.rpartition(".")[0], key[:_CUT_AT]}:
            by_name[name][image.parent].append(image)
    pairs = {}
    for text in texts:
        stem, _, kind = name_key(text.name).rpartition(".")
        if stem not in by_name and (copy := _NUMBERED_COPY.fullmatch(stem)):
            stem = copy[1] + copy[3] + copy[2]  # fox.jpg(1).json is for fox(1).jpg
        if stem not in by_name and "." in stem:
            stem, _, middle = stem.rpartition(".")
            kind = kind if kind == "json" and stem.endswith(IMAGE_SUFFIXES) else f"{middle}.{kind}"
        if found := _nearest(text, by_name.get(stem, {})):
            pairs[text] = kind, found
    return pairs


def read_sidecars(annotations: Annotations) -> None:
    """`annotations.path` is a folder or a shard. Each kind of file is a field of the record."""
    folder, source = annotations.path, annotations.source
    root = annotations.images.root if folder.is_dir() else folder
    listing = dict(walk_visible(folder))
    images = listing if root == folder else dict(walk_visible(root))
    pairs = pair_with_images(listing, images)
    contents: dict[str, dict[Path, Any]] = defaultdict(dict)
    for file, (kind, _) in pairs.items():
        contents[kind][file] = _content(file, annotations)
    usual = _usual_kind(contents, annotations)
    _check_lines(contents.get(source.caption_column or usual, {}), annotations)

    def record(image: Path) -> Record:
        name = image.relative_to(root if folder.is_dir() else folder.parent).as_posix()
        return {"image": StoredImage(name, image)} | {kind: [] for kind in contents}

    by_folder: dict[Path, dict[Path, Record]] = defaultdict(dict)
    for file, (kind, found) in pairs.items():
        if len(found) > 1:
            fault = "a text file fits several images (name it as in fox.jpg.txt, beside its image)"
            annotations.refuse(fault, str(file.relative_to(folder)))
        own = by_folder[found[0]].setdefault(file.parent, record(found[0]))
        own[kind] += _values(contents[kind][file], source.caption_column)
    rows = []
    for image in _files(images, IMAGE_SUFFIXES):
        records = by_folder[image] or {image.parent: record(image)}
        candidates = [parent.name for parent, own in records.items() if own[usual]]
        if len(candidates) > 1 and not any(each.startswith("folder=") for each in source.where):
            fault = "several folders have text for one image (choose with --where folder=NAME)"
            annotations.refuse(fault, " and ".join(candidates))
        for parent, own in records.items():
            rows.append((image.name, own | {"folder": parent.name} if source.where else own))
    beside = {file.parent for file in pairs} - {folder}
    for file in _files(listing, (f".{usual}",)):
        if file not in pairs and file.parent in beside and file.name != "metadata.json":
            annotations.warn("text files without an image are left out", file.name)
    annotations.add(Records(rows, "the text for {}", "image", usual))


def _content(file: Path, annotations: Annotations) -> Any:
    """What the file's JSON holds, or else its text."""
    try:
        text = read_text(file, annotations.source.encoding).strip()
    except EncodingError as error:  # so that all such files are named at once
        fault = f"files are {error.fault}. {error.remedy} They are"
        annotations.refuse(fault, str(file.relative_to(annotations.path)))
        return "unreadable"
    if text and file.suffix.lower() == ".json":
        return parse_json(text, file)
    return parse_cell(fenced[1] if (fenced := _FENCED.fullmatch(text)) else text)


def _usual_kind(contents: Mapping[str, Mapping[Path, Any]], annotations: Annotations) -> str:
    """The first kind of file that holds words. YOLO's labels hold only numbers."""
    worded = [
        kind
        for kind in sorted(contents, key=lambda kind: (kind not in ("caption", "txt"), kind))
        if any(re.search(r"[^\W\d_]{2}", str(content)) for content in contents[kind].values())
    ]
    if not worded and not annotations.path.is_dir():
        raise NoCaptionsError(
            f"{annotations.path} is an archive, but has no text beside its images. Unpack it first."
        )
    if not worded:
        raise NoCaptionsError(
            f"{annotations.path}: the files beside its images hold no words. Give an annotation "
            "file with --data."
        )
    usual, *others = [kind for kind in worded if not kind.endswith("json")] or worded
    for kind in others if not annotations.source.caption_column else ():
        remedy = f"choose with a flag such as --caption-column {usual}"
        if "." in usual:
            annotations.refuse(f"there are .{usual} files and others ({remedy})", kind)
        else:
            annotations.warn(f".{usual} files are read, and these are passed over ({remedy})", kind)
    return usual


def _values(content: Any, wanted: str | None) -> list[Any]:
    """A text with headings is one caption. In any other, each line is one."""
    if not isinstance(content, str):
        return content if isinstance(content, list) else [content]
    if content.startswith("{"):  # broken JSON, which the next step refuses
        return [content]
    lines = [line for line in map(str.strip, content.split("\n")) if line]
    bare = [text for line in lines if (text := _MARKDOWN.sub("", line))]
    if wanted in ("lines", "whole"):
        return [{"lines": bare, "whole": " ".join(bare)}]
    return [" ".join(bare)] if _has_headings(lines) else list(bare)


def _check_lines(contents: Mapping[Path, Any], annotations: Annotations) -> None:
    unclear, several = [], 0
    for file, content in contents.items():
        lines = [line.strip() for line in content.split("\n")] if isinstance(content, str) else []
        if _has_headings(lines):
            annotations.warn("a text with headings is read as one caption", file.name)
        elif len(lines) > 1:
            several += 1
            unclear += [file.name] if _may_be_one_text(lines) else []
    for name in unclear if len(unclear) > _UNCLEAR_SHARE * several else ():
        annotations.refuse(
            "a file's lines may be parts of one text (--caption-column whole makes each file one "
            "caption, and --caption-column lines each line)",
            name,
        )


def _has_headings(lines: list[str]) -> bool:
    return any(map(_HEADING.fullmatch, lines[:-1]))


def _may_be_one_text(lines: list[str]) -> bool:
    """Whether they are the items of a list, paragraphs, or sentences that were wrapped."""
    is_prose = lines[0][:1].isupper() and lines[-1].endswith(".")
    return any(_BULLET.match(line) or _SENTENCE_BREAK.search(line) for line in lines) or any(
        (line.endswith((".", "。")) and not following)
        or (is_prose and following[:1].islower() and not line.endswith("."))
        for line, following in pairwise(lines)
    )


def _files(listing: Listing, suffixes: tuple[str, ...]) -> Iterator[Path]:
    for folder, names in listing.items():
        yield from (folder / name for name in names if name.lower().endswith(suffixes))


def _nearest(text: Path, images: Mapping[Path, list[Path]]) -> list[Path]:
    """Those beside the text, or else those that share most folder names with it."""
    if text.parent in images:
        return images[text.parent]
    own = set(text.parent.parts)
    shared = {folder: len(own.intersection(folder.parts)) for folder in images}
    most = max(shared.values(), default=0)
    nearest = (image for folder in images if shared[folder] == most for image in images[folder])
    # An image that has its own text file is not this one's.
    return [image for image in nearest if not image.with_suffix(text.suffix).exists()]
