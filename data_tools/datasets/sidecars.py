"""A text file for each image, with a caption on each line, as diffusion trainers keep them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path

from data_tools.datasets.annotations import Annotations
from data_tools.datasets.cells import StoredImage
from data_tools.datasets.columns import caption_keys
from data_tools.datasets.findings import NoCaptionsError
from data_tools.datasets.image_files import name_key
from data_tools.io.images import IMAGE_SUFFIXES, walk_visible
from data_tools.io.text_files import read_json, read_text

_SUFFIXES = (".caption", ".txt", ".json")
"""Where there are several, the later ones hold tags and other facts."""

Listing = Mapping[Path, list[str]]


def pair_with_images(listing: Listing, images: Listing) -> dict[Path, list[Path]]:
    """The files that are named after an image, as fox.txt and fox.jpg.txt are after fox.jpg."""
    texts = list(_files(listing, _SUFFIXES))
    stems = {name_key(text.stem) for text in texts}
    by_stem: dict[str, dict[Path, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for folder, names in images.items() if stems else ():
        for name in names:
            if (key := name_key(name)).endswith(IMAGE_SUFFIXES):
                for stem in stems & {key, key.rpartition(".")[0]}:
                    by_stem[stem][folder].append(folder / name)
    pairs = {text: _nearest(text, by_stem[name_key(text.stem)]) for text in texts}
    return {text: found for text, found in pairs.items() if found}


def read_sidecars(annotations: Annotations) -> None:
    folder, root = annotations.path, annotations.images.root
    listing = dict(walk_visible(folder))
    images = listing if root == folder else dict(walk_visible(root))
    found_pairs = pair_with_images(listing, images)
    for suffix in _SUFFIXES:
        pairs = {
            text: found for text, found in found_pairs.items() if text.suffix.lower() == suffix
        }
        first = (cell for text in islice(pairs, 30) for _, cell in _cells(text, annotations))
        if any(re.search(r"[^\W\d_]{2}", str(cell)) for cell in first):
            break
    else:
        raise NoCaptionsError(
            f"{folder}: the files beside its images hold no words, or no key such as 'caption'. "
            "Name their key with --caption-column, or give an annotation file with --data."
        )
    for text in (text for text in found_pairs if text not in pairs):
        annotations.warn(f"{suffix} files are read, and these are passed over", text.name)

    entries = {}
    for image in _files(images, IMAGE_SUFFIXES):
        name = image.relative_to(root).as_posix()
        entries[image] = annotations.add_image(name, StoredImage(name, image))
    for text, found in pairs.items():
        place = str(text.relative_to(folder))
        if len(found) > 1:
            fault = "a text file fits several images (name it as in fox.jpg.txt, beside its image)"
            annotations.refuse(fault, place)
        for where, cell in _cells(text, annotations):
            annotations.add_captions(place + where, entries[found[0]], cell)
    beside = {text.parent for text in pairs}
    for text in _files(listing, (suffix,)):
        if text not in pairs and text.parent in beside and text.parent != folder:
            annotations.warn("text files without an image are left out", text.name)


def _cells(file: Path, annotations: Annotations) -> list[tuple[str, object]]:
    source = annotations.source
    if file.suffix.lower() != ".json":
        lines = enumerate(read_text(file, source.encoding).split("\n"), start=1)
        return [(f", line {number}", line) for number, line in lines if line.strip()]
    record = read_json(file, source.encoding)
    keys = caption_keys(record, source.caption_column) if isinstance(record, dict) else []
    return [("", record[key]) for key in keys]


def _files(listing: Listing, suffixes: tuple[str, ...]) -> Iterable[Path]:
    return (
        folder / name
        for folder, names in listing.items()
        for name in names
        if name.lower().endswith(suffixes)
    )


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
