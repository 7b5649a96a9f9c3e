"""DAQUAR: a question line that names its image, and then an answer line."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from data_tools.datasets.findings import Findings
from data_tools.datasets.image_files import ImageFolder, tidy_path
from data_tools.datasets.records import Split
from data_tools.datasets.split_lists import find_split_lists
from data_tools.datasets.splits import seeded_splits, split_in_name
from data_tools.errors import InputError
from data_tools.io.text_files import read_text
from data_tools.questions.records import Question, QuestionSet, QuestionSource

# The same questions are published in several ways. The first of these that a folder has is read.
_EDITIONS = (
    ("qa.894.raw.train.txt", "qa.894.raw.test.txt"),
    ("all_qa_pairs.txt",),
    ("qa.894.raw.txt",),
    ("qa.37.raw.train.txt", "qa.37.raw.reduced.test.txt"),
    ("qa.37.raw.txt",),
)
_IMAGE = re.compile(r"\bimage\d+\b")
# Nearly every question ends so. It says nothing, and people who ask don't type it.
_CLOSING_WORDS = re.compile(r"\s+in (the |this )?image\d+\s*\??$")


def find_daquar(files: Sequence[Path]) -> list[Path]:
    for names in _EDITIONS:
        if found := [file for file in files if file.name in names]:
            return [file for file in found if file.parent == found[0].parent]
    return []


def read_daquar(
    files: Sequence[Path], folder: Path, source: QuestionSource, findings: Findings
) -> QuestionSet:
    """The questions with a one-word answer, as in the stacked-attention paper."""
    questions: list[Question] = []
    for path in files:
        pairs = list(_pairs(path, source.encoding))
        splits = _splits(path, {image for image, _, _ in pairs}, folder, source, findings)
        several = 0
        for number, (image, text, answer) in enumerate(pairs, start=1):
            if image not in splits:
                findings.warn(f"{path}: images in no split are left out", image)
            elif "," in answer:
                several += 1
            else:
                questions.append(Question(number, image, splits[image], text, (answer,)))
        if several:
            fault = f"{path}: questions whose answer is a list of words are left out"
            findings.warn(fault, f"{several:,} of {len(pairs):,}")
    return QuestionSet("DAQUAR", tuple(questions), folder)


def _pairs(path: Path, encoding: str) -> Iterator[tuple[str, str, str]]:
    """Each image, question and answer."""
    numbered = enumerate(read_text(path, encoding).lower().split("\n"), start=1)
    lines = ((number, " ".join(line.split())) for number, line in numbered if line.strip())
    for number, question in lines:
        # Where a question names two images, the closing one is the data set's own.
        if not (images := _IMAGE.findall(question)):
            raise InputError(
                f"{path}, line {number}: a question is due here, and this names no image. "
                "Write it as in 'what is on the table in the image12 ?', above its answer."
            )
        _, answer = next(lines, (None, ""))
        if not answer or _IMAGE.search(answer):
            raise InputError(
                f"{path}, line {number}: this question has no answer. Add it on the next line."
            )
        yield images[-1], _IMAGE.sub("image", _CLOSING_WORDS.sub(" ?", question)), answer


def _splits(
    path: Path, images: set[str], folder: Path, source: QuestionSource, findings: Findings
) -> dict[str, Split]:
    """From the file's name, or else from lists of images beside it, or else from the seed."""
    if own := split_in_name(path.name):
        return dict.fromkeys(images, own)
    splits: dict[str, Split] = {}
    for listing in find_split_lists(path, path):
        lines = read_text(listing, source.encoding).lower().split("\n")
        listed = images & {Path(tidy_path(line)).stem for line in lines}
        if listed and (split := split_in_name(listing.name)):
            for image in sorted(listed):
                if splits.setdefault(image, split) != split:
                    findings.refuse(f"{listing}: images are in two lists (keep each in one)", image)
    if not splits:
        fault = f"{path}: no lists of train and test images lie beside it, so splits are drawn"
        findings.warn(fault, f"--split-seed {source.split_seed}")
        copies = ImageFolder(Path(source.images or folder).expanduser()).copies_among(images)
        return seeded_splits(images, source.split_seed, copies=copies)
    if "train" not in splits.values():
        return {image: splits.get(image, "train") for image in images}
    return splits
