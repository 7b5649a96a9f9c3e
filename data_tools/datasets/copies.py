"""Recognising one photograph under several names, so that a drawn split doesn't part its copies."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path

from data_tools.io.shards import file_size, open_file

_SAMPLED_BYTES = 4096
_FEWEST_CAPTIONS, _FEWEST_WORDS = 3, 15  # two of COCO's photographs share a pair of captions
_FEWEST_CAPTION_SETS = 50
_MOST_NAMES_FOR_A_SET = 4  # on average
_MOST_SHARED_SENTENCES = 0.1  # Flickr8k shares 1% of its sentences between images, and UCM 55%


def with_same_bytes(files: Mapping[str, Path]) -> list[list[str]]:
    """Groups of names. A file is read whole only if another has its size and its middle part."""
    groups = [list(files)]
    for describe in (file_size, _middle, _digest):
        groups = [alike for group in groups for alike in _alike(group, files, describe)]
    return groups


def with_same_captions(captions: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """Groups of names that have the same several captions.

    Each image's captions must be sorted. There are no groups in data whose captions come from
    templates or describe classes, since different images share them there.
    """
    if len({texts[0] for texts in captions.values()}) == len(captions):
        return []  # a quick way to see that no two are the same
    by_set = defaultdict(list)
    for name, texts in captions.items():
        by_set[frozenset(texts)].append(name)
    groups = [
        names
        for texts, names in by_set.items()
        if len(names) > 1
        and len(texts) >= _FEWEST_CAPTIONS
        and len(" ".join(texts).split()) >= _FEWEST_WORDS
    ]
    if not groups or len(by_set) < max(_FEWEST_CAPTION_SETS, len(captions) / _MOST_NAMES_FOR_A_SET):
        return []
    uses = Counter(text for texts in by_set for text in texts)
    shared = sum(count for count in uses.values() if count > 1)
    return groups if shared <= _MOST_SHARED_SENTENCES * uses.total() else []


def first_names(groups: Iterable[Sequence[str]]) -> dict[str, str]:
    """For each name in these groups, the first in the alphabet of all that it is linked to."""
    linked: dict[str, set[str]] = {}
    for group in groups:
        joined = set(group).union(*(linked.get(name, ()) for name in group))
        linked.update(dict.fromkeys(joined, joined))
    firsts: dict[str, str] = {}
    for name in sorted(linked):
        if name not in firsts:
            firsts.update(dict.fromkeys(linked[name], name))
    return firsts


def _alike(
    names: list[str], files: Mapping[str, Path], describe: Callable[[Path], Hashable]
) -> list[list[str]]:
    groups = defaultdict(list)
    for name in names:
        try:
            groups[describe(files[name])].append(name)
        except OSError:
            continue  # decoding will say what is wrong with it
    return [group for description, group in groups.items() if description and len(group) > 1]


def _middle(file: Path) -> bytes:
    with open_file(file) as opened:
        opened.seek(opened.seek(0, os.SEEK_END) // 2)
        return hashlib.sha256(opened.read(_SAMPLED_BYTES)).digest()


def _digest(file: Path) -> bytes:
    with open_file(file) as opened:
        return hashlib.sha256(opened.read()).digest()
