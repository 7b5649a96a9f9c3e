"""The one step after every reader: picking the image, the captions and the split from records."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from data_tools.datasets import columns, filters
from data_tools.datasets.fields import (
    Field,
    Record,
    Rows,
    as_text,
    find_fields,
    is_set,
    one_at_a_time,
)
from data_tools.datasets.findings import Findings
from data_tools.datasets.image_files import (
    CAPTION_NUMBER,
    ImageFolder,
    is_image_name,
    parts_in_common,
    tidy_path,
)
from data_tools.datasets.marks import without_marks
from data_tools.datasets.records import DataSource, Split
from data_tools.datasets.split_columns import stated_splits
from data_tools.datasets.splits import as_split

MAX_CAPTION_CHARACTERS = 10_000
MAX_PATH_CHARACTERS = 1_000

_LETTER_OR_DIGIT = re.compile(r"[^\W_]")
_NO_TEXT = re.compile("[\0\ud800-\udfff]")  # JSON can spell these, but they can't be written out
_NO_FILE_NAME = re.compile("[\0-\x1f\ud800-\udfff]")
_NUMBERED = re.compile(rf"(.+?){CAPTION_NUMBER}")
_BROKEN = re.compile(r"""(?s)\s*+(\[?\s*+\{\s*+['"]|\[\s*+['"‘’“”].*?['"‘’“”][\s,]++['"‘’“”])""")
_ANSWERING = ("gpt", "assistant", "model", "bot")

Place = Callable[[int], str]


class StoredImage(NamedTuple):
    """An image whose file the reader knows."""

    name: str
    file: Path
    digest: str | None = None
    """Of the image's bytes, if they are inside the annotation file."""


@dataclass(frozen=True)
class Records:
    """What a reader makes of a file, a sheet or a part of a JSON document."""

    rows: Rows
    place: str = "line {}"
    """How messages call a record, given its number."""
    image_key: str | None = None
    """Where the format keeps the images, if it says. The user's flag comes first."""
    caption_key: str | None = None
    id_key: str | None = None
    """Where it keeps the ids that results files use."""


@dataclass(slots=True)
class Entry:
    """All that has been said about one image."""

    captions: list[str] = field(default_factory=list)
    """Sorted, once the file has been read."""
    splits: tuple[Split, ...] = ()
    ids: tuple[int | str, ...] = ()
    """Like `splits`, it has each value once. Sets would make reading a tenth slower."""
    other_ids: frozenset[tuple[str, str]] = frozenset()
    """Fields such as image_id beside its name, with their values. Two are enough to disagree."""
    stored: StoredImage | None = None

    def add_split(self, split: Split) -> None:
        if split not in self.splits:
            self.splits += (split,)

    def add_id(self, image_id: int | str) -> None:
        if image_id not in self.ids:
            self.ids += (image_id,)

    def absorb(self, other: "Entry") -> None:
        self.captions = sorted(self.captions + other.captions)
        self.splits = tuple({*self.splits, *other.splits})
        self.ids = tuple({*self.ids, *other.ids})
        self.other_ids |= other.other_ids


@dataclass
class Annotations:
    """One file's entries, by the image's path as written. A `place` is such as "line 8"."""

    path: Path
    source: DataSource
    images: ImageFolder
    need_images: bool
    facts: Record = field(default_factory=dict)
    """What --where may ask of every record, such as the name of its sheet."""
    findings: Findings = field(default_factory=Findings)
    entries: dict[str, Entry] = field(default_factory=dict)

    @property
    def is_meant(self) -> bool:
        """Whether the file must be meant as captions, and was not just met in a folder."""
        data = Path(self.source.data or "").expanduser()
        return not data.is_dir() or "cap" in self.path.name.lower()

    def warn(self, fault: str, place: str) -> None:
        self.findings.warn(f"{self.path}: {fault}", place)

    def refuse(self, fault: str, place: str) -> None:
        self.findings.refuse(f"{self.path}: {fault}", place)

    def part(self, path: Path, **facts: str) -> "Annotations":
        """Empty ones for a sheet or a key, to be taken in if it turns out to hold captions."""
        return Annotations(path, self.source, self.images, self.need_images, facts)

    def take(self, part: "Annotations", split: Split | None) -> list[str]:
        """Returns the names that were here already."""
        self.findings.absorb(part.findings)
        repeated = [name for name in part.entries if name in self.entries]
        for name, entry in part.entries.items():
            if split and not entry.splits:
                entry.add_split(split)
            if (earlier := self.entries.setdefault(name, entry)) is not entry:
                earlier.absorb(entry)
        return repeated

    def add(self, records: Records) -> None:
        """Raises `NoCaptionsError` if no fields seem to hold images and captions."""
        if not records.rows:
            return
        fields = find_fields([row for _, row in records.rows])
        start = f"{self.path}, {records.place.format(records.rows[0][0])}"
        hints = records.image_key, records.caption_key
        images, captions = columns.choose_fields(fields, self.source, start, *hints)
        if (rows := self._kept(records, fields, images, captions)) is not records.rows:
            fields = find_fields([row for _, row in rows])
            images = [new for new in fields if any(new.keys == old.keys for old in images)]
            captions = [new for new in fields if any(new.keys == old.keys for old in captions)]
        filters.count_languages(fields, captions, self.findings)

        def place(row: int) -> str:
            return records.place.format(rows[row][0])

        entries: list[list[Entry]] = [[] for _ in rows]
        for row, name in _items(images):
            if name is not None:
                # Most images are named in several rows, and the same way in each.
                known = type(name) is str and self.entries.get(name)
                entries[row].append(entry := known or self._entry(name, place(row)))
                if type(name) is int:
                    entry.add_id(name)
        self._add_splits(fields, entries, place)
        self._add_ids([each for each in fields if each not in images], entries, records.id_key)
        is_chat = any(columns.is_turn(value) for each in captions for value in each.sample)
        for row, value in self._answers(captions, place) if is_chat else _items(captions):
            for entry in entries[row]:
                if text := self._caption(value, place, row):
                    entry.captions.append(text)
        keys = {each.keys[0] for each in captions}
        is_complete = all(entries) and any(len(set(each.rows)) == len(rows) for each in captions)
        for row, own in enumerate(() if is_complete else entries):
            if not own:
                self.warn("records without an image are left out", place(row))
            elif keys and keys.isdisjoint(rows[row][1]) and "test" not in own[0].splits:
                self.refuse("a record lacks its caption (add it)", place(row))

    def finish(self) -> None:
        """The steps that need all of the file's entries."""
        self._drop_queries()
        # In order, so that the order of rows can't change the sample in which marks are sought.
        for entry in self.entries.values():
            entry.captions.sort()
        self.entries = entries = {name: self.entries[name] for name in sorted(self.entries)}
        marked = list(chain.from_iterable(entry.captions for entry in entries.values()))
        bare, faults = without_marks(marked)
        if self.source.literal and bare != marked:
            return self.findings.note_literal("start and end marks are kept")
        for fault, shown in faults.items():
            self.warn(fault, shown)
        texts = iter(bare)
        for name, entry in entries.items() if bare != marked else ():
            checked = [self._caption(next(texts), str, name) for _ in entry.captions]
            entry.captions = sorted(filter(None, checked))

    def _kept(
        self, records: Records, fields: list[Field], images: list[Field], captions: list[Field]
    ) -> Rows:
        rows = records.rows
        for flag in filters.flags_set(fields, captions):
            if self.source.literal:
                self.findings.note_literal("captions that are flagged as rejected are kept")
                continue
            fault = "captions that are flagged as rejected or precanned are left out"
            for row in (row for row, value in flag.items() if is_set(value)):
                self.warn(fault, records.place.format(records.rows[row][0]))
            rows = filters.without_flagged(rows, flag)
        if self.source.where and rows:
            rows = [(number, self.facts | row) for number, row in rows]
            rows = filters.rows_where(rows, self.source.where, self.path, self.findings)
        # Where images and captions lie in one list of objects, each object pairs its own.
        if shared := parts_in_common([list(each.keys[:-1]) for each in (*images, *captions)]):
            above = images[0].keys[:shared]
            rows = [(number, part) for number, row in rows for part in one_at_a_time(row, above)]
        return rows

    def _add_splits(self, fields: list[Field], entries: list[list[Entry]], place: Place) -> None:
        for row, value in stated_splits(fields, self.source, self.path, self.findings):
            if split := as_split(value):
                for entry in entries[row]:
                    entry.add_split(split)
            elif text := as_text(value)[:40]:
                self.refuse(f"the split {text!r} is unknown (write train, val or test)", place(row))

    def _add_ids(self, fields: list[Field], entries: list[list[Entry]], key: str | None) -> None:
        direct = [each for each in fields if len(each.keys) == 1]
        found = [each for each in direct if each.name == key]
        for each in found or columns.fields_named(direct, columns.ID)[:1]:
            for row, value in each.items():
                if (stated := as_id(value)) is None:
                    continue
                for entry in entries[row]:
                    if found:
                        entry.add_id(stated)
                    elif len(entry.other_ids) < 2:
                        entry.other_ids |= {(each.name, str(stated))}

    def _answers(self, captions: list[Field], place: Place) -> Iterator[tuple[int, Any]]:
        last_answered = None
        for row, turn in _items(captions):
            if not columns.is_turn(turn):
                yield row, turn
            elif "assistant" in turn or as_text(turn.get("from") or turn.get("role")) in _ANSWERING:
                if row == last_answered:
                    fault = "answers to later questions in a conversation count as captions"
                    self.warn(fault, place(row))
                said = turn.get("assistant") or turn.get("value") or turn.get("content")
                if isinstance(said, list):
                    parts = (part.get("text") if type(part) is dict else part for part in said)
                    said = " ".join(part for part in parts if isinstance(part, str))
                last_answered = row
                yield row, said

    def _caption(self, value: Any, place: Callable[[Any], str], row: Any) -> str | None:
        """The value as one line of text, if it is a caption."""
        text = "" if value is None else value
        is_printable = type(text) is str and text.isprintable()
        if not is_printable and (type(text) is not str or _NO_TEXT.search(text)):
            self.refuse("a caption is not text (write it as a string)", place(row))
        elif len(text) > MAX_CAPTION_CHARACTERS:
            limit = f"{MAX_CAPTION_CHARACTERS:,} characters"
            self.refuse(f"a caption is past the limit of {limit} (shorten it)", place(row))
        elif text[:1].isalnum() or (_LETTER_OR_DIGIT.search(text) and not _BROKEN.match(text)):
            text = text.strip() if is_printable and "  " not in text else " ".join(text.split())
            return text if text.isascii() else unicodedata.normalize("NFC", text)
        elif _BROKEN.match(text):
            self.refuse(
                "a list or JSON can't be read (mend its quotation marks or end)", place(row)
            )
        else:
            self.warn("empty captions are left out", place(row))
        return None

    def _entry(self, image: object, place: str) -> Entry:
        stored = image if isinstance(image, StoredImage) else None
        written = stored.name if stored else as_id(image)
        name = "" if written is None else tidy_path(str(written))
        if not name or len(name) > MAX_PATH_CHARACTERS or _NO_FILE_NAME.search(name):
            self.refuse("the image's file name is empty, too long or not text (mend it)", place)
            return Entry()
        numbered = "#" in name and _NUMBERED.fullmatch(name)
        if numbered and (is_image_name(numbered[1]) or not self.images.has(name)):
            name = numbered[1]
        return self.entries.get(name) or self.entries.setdefault(name, Entry(stored=stored))

    def _drop_queries(self) -> None:
        """A URL's query stays only where nothing else tells images apart, as in photo.php?id=7."""
        bare = {
            name: name.partition("?")[0] for name in self.entries if "?" in name and "://" in name
        }
        counts = Counter(bare.values())
        for name, address in bare.items():
            if counts[address] == 1 and address not in self.entries and address[-1] != "/":
                self.entries[address] = self.entries.pop(name)


def as_id(value: object) -> int | str | None:
    """A JSON value as a name or an id, if it can be one. Pandas writes the id 9 as 9.0."""
    if type(value) is int or type(value) is str:
        return value
    return int(value) if type(value) is float and value.is_integer() else None


def _items(fields: Sequence[Field]) -> Iterator[tuple[int, Any]]:
    """The values of fields that stand for each other, or are such as caption_1 and caption_2."""
    if len(fields) == 1:
        return fields[0].items()
    outer = [each for each in fields if any(other.is_inside(each.keys) for other in fields)]
    return (
        (row, value)
        for each in fields
        for row, value in each.items()
        if as_text(value) and not (each in outer and type(value) is dict)
    )
