"""Where a data set lies, and the one record type that every annotation format is read into."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from data_tools.errors import InputError


@dataclass(frozen=True)
class DataSource:
    """Where the captions and the images are."""

    data: Path | None = None
    """A data set's folder as it was downloaded, or an annotation file. None: built-in scenes."""
    images: Path | None = None
    """The folder that holds the images, if they are not in or below the data's own."""
    encoding: str = "utf-8"
    """The annotation file's text encoding, such as cp1252 or utf-16."""
    image_column: str | None = None
    """The column or JSON key with the images' file names, at any depth, such as data.image."""
    caption_column: str | None = None
    """The column or JSON key with the captions, at any depth, such as sentences.raw."""
    split_seed: int = 0
    """Chooses the validation and test images where the data names none."""
    literal: bool = False
    """Keep start and end marks and rejected captions, and take splits only from a column called
    split, from a file for each split, or from plainly named lists. Older runs go on this way."""
    keep_copies: Annotated[bool, "stored"] = False
    """For runs of format version 2: draw a split for each copy of a photograph, take none from
    true/false columns, and allow several languages."""
    where: Annotated[tuple[str, ...], "repeatable"] = ()
    """COLUMN=VALUE: keep only the records that have this value, such as language=en. Repeat the
    flag for more values or more columns."""

    def __post_init__(self) -> None:
        for condition in self.where:
            if "=" not in condition[1:]:
                raise InputError(
                    f"--where {condition} needs a column and a value, as in language=en."
                )


Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


@dataclass(frozen=True, slots=True)
class Example:
    """One image with its captions as they were written."""

    name: str
    """The image's file name, unique in its data set. Feature files are keyed by it."""
    id: int | str
    """The id in results files: COCO's integer for COCO, and the name otherwise."""
    path: Path | None
    """None where the image file was not asked for or not found. It may lie inside a tar shard, so
    open it with `data_tools.io.shards.open_file`."""
    split: Split
    captions: tuple[str, ...]
    other_id: tuple[str, str] | None = field(default=None, compare=False)
    """A field such as image_id that the data gives beside the image's name, and its value."""


@dataclass(frozen=True)
class Dataset:
    """Examples in the order of their names, and what was left out or repaired on the way."""

    examples: tuple[Example, ...]
    problems: tuple[str, ...] = ()
    stated_splits: frozenset[str] = frozenset()
    """Those that the files name. Any others were drawn."""

    def split(self, split: Split) -> list[Example]:
        return [example for example in self.examples if example.split == split]
