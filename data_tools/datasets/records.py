"""Where a data set lies, and the one record type that every annotation format is read into."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal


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
    """The column or JSON key with the images' file names, if its name doesn't show it."""
    caption_column: str | None = None
    """The column or JSON key with the captions, if its name doesn't show it."""
    split_seed: int = 0
    """Chooses the validation and test images where the data names none."""
    literal: bool = False
    """Keep start and end marks and rejected captions, and take splits only from a column called
    split, from a file for each split, or from plainly named lists. Older runs go on this way."""
    keep_copies: Annotated[bool, "stored"] = False
    """Draw a split for each name, even where it is a copy of another. Older runs go on this way."""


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
    """None where the image file was not asked for or not found."""
    split: Split
    captions: tuple[str, ...]


@dataclass(frozen=True)
class Dataset:
    """Examples in the order of their names, and what was left out or repaired on the way."""

    examples: tuple[Example, ...]
    problems: tuple[str, ...] = ()

    def split(self, split: Split) -> list[Example]:
        return [example for example in self.examples if example.split == split]
