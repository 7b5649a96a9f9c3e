"""COCO-QA: a folder for each split, with questions, answers and image ids in matching lines."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from data_tools.datasets.splits import split_in_name
from data_tools.errors import InputError
from data_tools.io.text_files import read_text
from data_tools.questions.records import Question, QuestionSet

_FILES = ("questions.txt", "answers.txt", "img_ids.txt")
_IMAGE_PREFIXES = ("COCO_train2014_", "COCO_val2014_", "")  # 2017's names have none


def find_coco_qa(files: Sequence[Path]) -> list[Path]:
    """The splits' folders."""
    return [file.parent for file in files if file.name == "img_ids.txt"]


def read_coco_qa(split_folders: Sequence[Path], folder: Path, encoding: str) -> QuestionSet:
    questions = (question for each in split_folders for question in _read_split(each, encoding))
    return QuestionSet("COCO-QA", tuple(questions), folder, _IMAGE_PREFIXES)


def _read_split(folder: Path, encoding: str) -> Iterator[Question]:
    if not (split := split_in_name(folder.resolve().name)):
        raise InputError(f"{folder} doesn't say which split it holds. Name it train, val or test.")
    columns = [read_text(folder / name, encoding).rstrip().split("\n") for name in _FILES]
    if len({len(column) for column in columns}) > 1:
        counts = (f"{name} has {len(lines):,}" for name, lines in zip(_FILES, columns, strict=True))
        raise InputError(
            f"{folder}: the files must have the same number of lines, but {', '.join(counts)}. "
            "Add or remove lines until they match, or fetch the files again."
        )
    for number, row in enumerate(zip(*columns, strict=True), start=1):
        text, answer, image = fields = [" ".join(field.split()) for field in row]
        if not any(fields):
            continue
        if not all(fields):
            empty = folder / _FILES[fields.index("")]
            raise InputError(f"{empty}, line {number} is empty. Fill it in.")
        if not re.fullmatch(r"[0-9]{1,12}", image):
            raise InputError(
                f"{folder / 'img_ids.txt'}, line {number}: {image[:40]!r} is no COCO image id. "
                "Write a whole number."
            )
        yield Question(number, image.zfill(12), split, text, (answer.lower(),))
