"""VQA v1 and v2: for each split, a JSON file of questions and one of ten people's answers."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from data_tools.datasets.findings import Findings
from data_tools.datasets.records import Split
from data_tools.datasets.splits import split_in_name
from data_tools.errors import InputError
from data_tools.io.text_files import read_json
from data_tools.questions.records import Question, QuestionSet

_IMAGE_PREFIXES = (
    *("COCO_train2014_", "COCO_val2014_", "COCO_test2015_", ""),
    *(f"abstract_v002_{split}2015_" for split in ("train", "val", "test")),
)


def find_vqa(files: Sequence[Path]) -> list[Path]:
    """The open-ended questions' files. Multiple-choice ones repeat them."""
    return [
        file
        for file in files
        if file.name.endswith("_questions.json") and "MultipleChoice" not in file.name
    ]


def read_vqa(
    question_files: Sequence[Path],
    all_files: Sequence[Path],
    folder: Path,
    encoding: str,
    findings: Findings,
) -> QuestionSet:
    editions = {re.split("train|val|test", path.name)[0]: path.name for path in question_files}
    if len(editions) > 1:
        raise InputError(
            f"{folder} mixes editions of VQA: {', '.join(editions.values())}. "
            "Keep each in a folder of its own."
        )
    by_name = {file.name: file for file in all_files}
    questions: dict[tuple[Split, int], Question] = {}
    for path in question_files:
        if not (split := split_in_name(path.name.replace("test-dev", "test"))):
            raise InputError(
                f"{path} doesn't say which split it holds. Put train, val or test in its name."
            )
        answers_name = path.name.replace("OpenEnded_", "").replace("_questions", "_annotations")
        answers = _read_answers(by_name[answers_name], encoding) if answers_name in by_name else {}
        if not answers and split != "test":
            raise InputError(f"{path} has no answers. Put a whole {answers_name} beside it.")
        for place, record in _records(path, "questions", encoding):
            number = _field(record, "question_id", int, place)
            image, text = (
                _field(record, "image_id", int, place),
                _field(record, "question", str, place),
            )
            if answers and number not in answers:
                fault = f"{path}: question ids have no answers (add them to {answers_name})"
                findings.refuse(fault, str(number))
            question = Question(number, f"{image:012d}", split, text, answers.get(number, ()))
            # An exact repeat is no fault: the file of test questions includes test-dev's.
            if questions.setdefault((split, number), question) != question:
                findings.refuse(f"{path}: questions share an id (give each its own)", str(number))
    return QuestionSet("VQA", tuple(questions.values()), folder, _IMAGE_PREFIXES)


def _read_answers(path: Path, encoding: str) -> dict[int, tuple[str, ...]]:
    answers: dict[int, tuple[str, ...]] = {}
    for place, record in _records(path, "annotations", encoding):
        people = _field(record, "answers", list, place)
        given = tuple(_field(person, "answer", str, place, may_be_empty=True) for person in people)
        if answers.setdefault(_field(record, "question_id", int, place), given) != given:
            raise InputError(f"{place}: its question_id has other answers above. Keep one entry.")
    return answers


def _records(path: Path, key: str, encoding: str) -> Iterator[tuple[str, object]]:
    records = _field(read_json(path, encoding), key, list, str(path))
    return ((f"{path}, item {number}", record) for number, record in enumerate(records, start=1))


def _field(record: object, key: str, kind: type, place: str, *, may_be_empty: bool = False) -> Any:
    value: Any = record.get(key) if isinstance(record, dict) else None
    if type(value) is not kind or (value in ("", []) and not may_be_empty):
        expected = {int: "a whole number", str: "text in quotes", list: "a list of entries"}[kind]
        raise InputError(f'{place}: "{key}" must be {expected}, as in VQA\'s own files. Mend it.')
    return value
