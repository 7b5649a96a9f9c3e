"""The images of a set of questions as a model takes them, and the accuracy of its answers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from data_tools.datasets import Split
from data_tools.datasets.identity import Keys, file_keys
from data_tools.errors import InputError
from data_tools.io.progress import warn
from data_tools.io.storage import fingerprint
from data_tools.metrics.answers import consensus, exact_match
from data_tools.questions import (
    Question,
    QuestionSet,
    QuestionSource,
    load_questions,
    locate_images,
)
from simnet.config.features import FeatureConfig
from simnet.encoders.features import load_regions
from simnet.parts.model import EncoderRecord
from simnet.runtime import Precision
from simnet.vqa.answerer import NO_ENCODER, RegionArray
from simnet.vqa.config import AttentionConfig


@dataclass(frozen=True)
class QuestionImages:
    features: RegionArray
    rows: dict[str, int]
    """Each image's place in `features`."""
    encoder: EncoderRecord
    fingerprint: str | None
    keys: Keys
    """One for each row of `features`, or none for a blind model."""

    def of(self, questions: Sequence[Question]) -> list[int]:
        return [self.rows[question.image] for question in questions]


def read_questions(source: QuestionSource, *needed: Split) -> QuestionSet:
    question_set = load_questions(source)
    for problem in question_set.problems:
        warn(problem)
    for split in needed:
        if not question_set.split(split):
            raise InputError(f"{source.data} has no questions in the {split} split. Add some.")
    return question_set


def load_images(
    question_set: QuestionSet,
    split: Split,
    model: AttentionConfig,
    extraction: FeatureConfig,
    precision: Precision,
) -> QuestionImages:
    """Train and val come together, so that one cached file serves every --split-seed."""
    if model.blind:
        rows = {question.image: 0 for question in question_set.questions}
        return QuestionImages(
            np.zeros((1, 1, 1), np.float32), rows, NO_ENCODER, None, file_keys([])
        )
    paths = locate_images(question_set, ["test"] if split == "test" else ["train", "val"])
    files, is_scenes = list(paths.values()), question_set.format == "scenes"
    regions = load_regions(
        files, extraction, default_encoder="resnet50" if is_scenes else "vgg16", precision=precision
    )
    assert regions.regions is not None
    # Without hops, the model would take the regions' mean at every step.
    features = regions.regions if model.hops else regions.values[:, None]
    return QuestionImages(
        features,
        {name: row for row, name in enumerate(paths)},
        EncoderRecord(regions.encoder, regions.weights, features.shape[2]),
        fingerprint(regions.weights, digests := list(regions.digests or ())),
        file_keys(digests),
    )


def accuracies(
    question_set: QuestionSet, questions: Sequence[Question], answers: Sequence[str]
) -> Float[np.ndarray, " questions"]:
    """By the data set's own measure."""
    pairs = zip(answers, questions, strict=True)
    if question_set.format == "VQA":
        return np.array([consensus(answer, question.answers) for answer, question in pairs])
    return np.array([exact_match(answer, question.answers[0]) for answer, question in pairs])
