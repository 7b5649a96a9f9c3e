"""What each format's reader fills in: the captions of one file, checked and grouped by image."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from data_tools.datasets.cells import StoredImage, captions_in, images_in, is_set
from data_tools.datasets.columns import Columns
from data_tools.datasets.findings import Findings
from data_tools.datasets.image_files import CAPTION_NUMBER, ImageFolder, is_image_name
from data_tools.datasets.marks import SAMPLE_SIZE, find_marks
from data_tools.datasets.records import DataSource, Split
from data_tools.datasets.splits import SPLIT_SPELLINGS

MAX_CAPTION_CHARACTERS = 10_000
MAX_PATH_CHARACTERS = 1_000

_LETTER_OR_DIGIT = re.compile(r"[^\W_]")
_NO_TEXT = re.compile("[\0\ud800-\udfff]")  # JSON can spell these, but they can't be written out
_NO_FILE_NAME = re.compile("[\0-\x1f\ud800-\udfff]")
_NUMBERED = re.compile(rf"(.+?){CAPTION_NUMBER}")
_WARNINGS = {
    "later answer": "answers to later questions in a conversation count as captions",
    "broken list": "a list can't be read, so it is one caption (mend its quotation marks or end)",
}


@dataclass(slots=True)
class Entry:
    """All that has been said about one image."""

    captions: list[str] = field(default_factory=list)
    splits: set[Split] = field(default_factory=set)
    ids: set[int | str] = field(default_factory=set)
    file: Path | None = None
    """The image, if the reader came across it."""
    digest: str | None = None
    """Of the image's bytes, if they are inside the annotation file."""

    def absorb(self, other: "Entry") -> None:
        self.captions += other.captions
        self.splits |= other.splits
        self.ids |= other.ids


@dataclass
class Annotations:
    """One file's entries, by the image's path as written. A `place` is such as "line 8"."""

    path: Path
    source: DataSource
    images: ImageFolder
    need_images: bool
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

    def part(self, path: Path | None = None) -> "Annotations":
        """Empty ones for a sheet or a key, to be taken in if it turns out to hold captions."""
        return Annotations(path or self.path, self.source, self.images, self.need_images)

    def take(self, part: "Annotations", split: Split | None) -> list[str]:
        """Returns the names that were here already."""
        self.findings.absorb(part.findings)
        repeated = [name for name in part.entries if name in self.entries]
        for name, entry in part.entries.items():
            if split and not entry.splits:
                entry.splits.add(split)
            if (earlier := self.entries.setdefault(name, entry)) is not entry:
                earlier.absorb(entry)
        return repeated

    def add_row(self, place: str, cells: Sequence[object], columns: Columns, split: object) -> None:
        """A table's row or a record. `split` holds unless it names its own."""
        if columns.split is not None:
            split = split if cells[columns.split] in (None, "") else cells[columns.split]
        is_flagged = columns.flags and any(is_set(cells[index]) for index in columns.flags)
        for image in images_in(cells[columns.image]):
            entry = self.add_image(place, image, split)
            if type(image) is int:
                entry.ids.add(image)
            if not (is_flagged and self.leaves_out_flagged(place)):
                for index in columns.captions:
                    self.add_captions(place, entry, cells[index])

    def add_image(self, place: str, image: object, split: object = None) -> Entry:
        """The image's entry, made on its first mention."""
        # Most images are named in several rows, and the same way in each.
        entry = (type(image) is str and self.entries.get(image)) or self._entry(place, image)
        if split is not None:
            self.add_split(place, entry, split)
        return entry

    def add_split(self, place: str, entry: Entry, split: object) -> None:
        spelling = "" if split is None else str(split).strip().lower()
        if spelling in SPLIT_SPELLINGS:
            entry.splits.add(SPLIT_SPELLINGS[spelling])
        elif spelling:
            self.refuse(f"the split {spelling[:40]!r} is unknown (write train, val or test)", place)

    def add_captions(self, place: str, entry: Entry, cell: object) -> None:
        """A cell or a JSON value, which may hold several."""
        if type(cell) is str and "[" not in cell and "(" not in cell:
            return self.add_caption(place, entry, cell)
        if type(cell) is list and all(type(item) is str for item in cell):
            for caption in cell:
                self.add_caption(place, entry, caption)
            return
        for caption, remark in captions_in(cell):
            if remark in _WARNINGS:
                self.warn(_WARNINGS[remark], place)
            if remark != "flagged" or not self.leaves_out_flagged(place):
                self.add_caption(place, entry, caption)

    def add_caption(self, place: str, entry: Entry, caption: object) -> None:
        if caption is None:
            caption = ""
        if not isinstance(caption, str) or (
            not (is_printable := caption.isprintable()) and _NO_TEXT.search(caption)
        ):
            self.refuse("a caption is not text (write it as a string)", place)
        elif len(caption) > MAX_CAPTION_CHARACTERS:
            limit = f"{MAX_CAPTION_CHARACTERS:,} characters"
            self.refuse(f"a caption is past the limit of {limit} (shorten it)", place)
        elif not (caption[:1].isalnum() or _LETTER_OR_DIGIT.search(caption)):
            self.warn("empty captions are left out", place)
        else:
            is_tidy = is_printable and "  " not in caption
            text = caption.strip() if is_tidy else " ".join(caption.split())
            entry.captions.append(unicodedata.normalize("NFC", text))

    def leaves_out_flagged(self, place: str) -> bool:
        if self.source.literal:
            self.findings.note_literal("captions that are flagged as rejected are kept")
            return False
        self.warn("captions that are flagged as rejected or precanned are left out", place)
        return True

    def drop_marks(self) -> None:
        names = sorted(self.entries)  # so that the order of rows can't change the sample
        sampled = (self.entries[name] for name in names[:: len(names) // SAMPLE_SIZE + 1])
        if not (marks := find_marks([text for each in sampled for text in sorted(each.captions)])):
            return
        if marks.is_certain and self.source.literal:
            return self.findings.note_literal("start and end marks are kept")
        self.warn(marks.fault, marks.shown)
        for name, entry in self.entries.items() if marks.is_certain else ():
            marked, entry.captions = entry.captions, []
            for caption in marked:
                self.add_caption(name, entry, marks.remove_from(caption))

    def _entry(self, place: str, image: object) -> Entry:
        image, file, digest = image if isinstance(image, StoredImage) else (image, None, None)
        written = as_id(image)
        name = "" if written is None else tidy_path(str(written))
        if not name or len(name) > MAX_PATH_CHARACTERS or _NO_FILE_NAME.search(name):
            self.refuse("the image's file name is empty, too long or not text (mend it)", place)
            return Entry()
        numbered = "#" in name and _NUMBERED.fullmatch(name)
        if numbered and (is_image_name(numbered[1]) or not self.images.has(name)):
            name = numbered[1]
        return self.entries.get(name) or self.entries.setdefault(
            name, Entry(file=file, digest=digest)
        )


def as_id(value: object) -> int | str | None:
    """A JSON value as a name or an id, if it can be one. Pandas writes the id 9 as 9.0."""
    if type(value) is int or type(value) is str:
        return value
    return int(value) if type(value) is float and value.is_integer() else None


def tidy_path(written: str) -> str:
    """One spelling for a path, whether it was typed on Windows, on macOS or elsewhere."""
    path = unicodedata.normalize("NFC", written.strip().strip("\ufeff\u200b"))
    return path.replace("\\", "/").removeprefix("./").rstrip("/")
