"""From a `QuestionSource` to a `QuestionSet`, and from questions to their images' files."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from data_tools.datasets.findings import Findings, describe
from data_tools.datasets.image_files import MAX_DEPTH, ImageFolder
from data_tools.datasets.loading import CASES_SHOWN
from data_tools.datasets.records import Split
from data_tools.datasets.splits import seeded_splits
from data_tools.errors import InputError
from data_tools.io.images import walk_visible
from data_tools.questions.coco_qa import find_coco_qa, read_coco_qa
from data_tools.questions.daquar import find_daquar, read_daquar
from data_tools.questions.records import Question, QuestionSet, QuestionSource
from data_tools.questions.scenes import scene_questions
from data_tools.questions.vqa import find_vqa, read_vqa


def load_questions(source: QuestionSource) -> QuestionSet:
    """Read a data set, with no image in two splits. No image file need be there.

    Where there is no val split, about a tenth of the training images are held out as one.
    """
    if source.data is None:
        return scene_questions()
    data, findings = Path(source.data).expanduser(), Findings()
    found = _read(data, source, findings)
    folder = Path(source.images or found.folder).expanduser()
    questions = _with_validation(found.questions, source.split_seed, data, folder, findings)
    _raise_errors(findings)
    problems = describe(findings.warnings, CASES_SHOWN)
    if not questions:
        raise InputError("\n".join([f"{data} holds no questions. Check the path.", *problems]))
    return replace(found, questions=questions, folder=folder, problems=problems)


def locate_images(question_set: QuestionSet, splits: Collection[Split]) -> dict[str, Path]:
    """The file of each image that these splits ask about, in the order of the images' names."""
    root, findings = question_set.folder, Findings()
    if not root.is_dir():
        raise InputError(f"--images {root} is not a folder. Check the path.")
    folder, paths = ImageFolder(root), {}
    for image in sorted({each.image for each in question_set.questions if each.split in splits}):
        fits = (folder.find(pre + image, pre + image) for pre in question_set.image_prefixes)
        files = next(filter(None, fits), [])
        if len(files) > 1:
            fault = f"{root}: different files fit one name (name one folder with --images)"
            findings.refuse(fault, " or ".join(str(file.relative_to(root)) for file in files[:3]))
        elif not files:
            findings.refuse(f"{root}: images are missing (add them, or use --images)", image)
        else:
            paths[image] = files[0]
    _raise_errors(findings)
    return paths


def _read(data: Path, source: QuestionSource, findings: Findings) -> QuestionSet:
    if not data.exists():
        raise InputError(f"{data} doesn't exist. Check the path given to --data.")
    if not data.is_dir():
        if data.suffix.lower() == ".json" or data.name in ("questions.txt", "answers.txt"):
            raise InputError(f"{data} is one file of several. Give their folder with --data.")
        return read_daquar([data], data.parent, source, findings)
    files = [
        parent / name
        for parent, names in walk_visible(data, MAX_DEPTH)
        for name in names
        if name.endswith((".txt", ".json"))
    ]
    found = {"DAQUAR": find_daquar(files), "COCO-QA": find_coco_qa(files), "VQA": find_vqa(files)}
    match [name for name, paths in found.items() if paths]:
        case ["DAQUAR"]:
            return read_daquar(found["DAQUAR"], data, source, findings)
        case ["COCO-QA"]:
            return read_coco_qa(found["COCO-QA"], data, source.encoding)
        case ["VQA"]:
            return read_vqa(found["VQA"], files, data, source.encoding, findings)
        case []:
            raise InputError(
                f"{data} holds no questions: neither DAQUAR's all_qa_pairs.txt or qa.894.raw.*, "
                "COCO-QA's train/img_ids.txt, nor VQA's *_questions.json. Check the path, or give "
                "a file in DAQUAR's layout with --data."
            )
        case several:
            raise InputError(
                f"{data} holds {' and '.join(several)}. Give the folder of one with --data, and "
                "the folder of images with --images."
            )


def _with_validation(
    questions: tuple[Question, ...], seed: int, data: Path, images: Path, findings: Findings
) -> tuple[Question, ...]:
    splits: dict[str, Split] = {}
    for question in questions:
        if splits.setdefault(question.image, question.split) != question.split:
            findings.refuse(f"{data}: images are in two splits (keep each in one)", question.image)
    if "val" in splits.values():
        return questions
    training = [image for image, split in splits.items() if split == "train"]
    copies = ImageFolder(images).copies_among(training)
    splits |= seeded_splits(training, seed, with_test=False, copies=copies)
    if count := list(splits.values()).count("val"):
        fault = f"{data}: it has no val split, so training images are held out for one"
        findings.warn(fault, f"{count:,} of {len(training):,}")
    return tuple(replace(question, split=splits[question.image]) for question in questions)


def _raise_errors(findings: Findings) -> None:
    if findings.errors:
        raise InputError("\n".join(describe(findings.errors, CASES_SHOWN)))
