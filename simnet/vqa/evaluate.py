"""A saved model's answers to one split's questions, and their scores."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from data_tools.errors import InputError
from data_tools.io.storage import check_output, write_output
from data_tools.metrics.answers import WUPS_THRESHOLDS, Wups
from data_tools.questions import QuestionSource
from simnet.config.features import FeatureConfig
from simnet.saved.runs import RUN_FILE, recorded_settings, unfinished_run
from simnet.saved.seen import leave_out_seen
from simnet.vqa.answerer import Answerer
from simnet.vqa.config import UseConfig, VqaEvaluateConfig
from simnet.vqa.data import accuracies, load_images, read_questions

_BOOTSTRAP_SAMPLES = 1000


def run(config: VqaEvaluateConfig) -> dict[str, Any]:
    """Counts, scores from 0 to 1 and their 95% `intervals`. Questions without answers get none."""
    answerer = open_answerer(config)
    description = answerer.description
    question_set = read_questions(_source(config), config.split)
    questions = question_set.split(config.split)
    has_answers = all(question.answers for question in questions)
    if not has_answers and not config.save_results:
        raise InputError(
            f"VQA publishes no answers for the {config.split} split. Score --split val, or write "
            "a file for its evaluation server with --save-results."
        )
    if config.wups and question_set.format == "VQA":
        raise InputError("WUPS needs one true answer, and VQA has ten. Leave --wups out.")
    if config.save_results:
        check_output(config.save_results, "--save-results")
    wups = Wups() if config.wups else None  # before the encoding, which can take hours

    extraction = FeatureConfig()
    if not description.model.blind:
        checkpoint = answerer.checkpoint()
        extraction = FeatureConfig(checkpoint.spec.name, checkpoint.path)
    images = load_images(
        question_set, config.split, description.model, extraction, answerer.precision
    )
    seen = None
    if answerer.training_images is not None and len(images.keys):
        names = list(dict.fromkeys(question.image for question in questions))
        is_seen = np.isin(images.keys[[images.rows[n] for n in names]], answerer.training_images)
        seen = int(is_seen.sum())
        if config.split != "train":  # which is asked for on purpose
            unseen = {names[n] for n in leave_out_seen(is_seen, names, config.model, config.split)}
            questions = [question for question in questions if question.image in unseen]
    rows = images.of(questions)
    table = description.table([question.text for question in questions], rows)
    answers = answerer.answer_all(table, images.features)
    pairs = list(zip(answers, questions, strict=True))
    if config.save_results:
        results = [{"question_id": question.id, "answer": answer} for answer, question in pairs]
        with write_output(config.save_results, "--save-results") as file:
            file.write(json.dumps(results, indent=1).encode())

    scores = {"accuracy": accuracies(question_set, questions, answers)} if has_answers else {}
    if wups:
        for threshold in WUPS_THRESHOLDS:
            each = [wups(answer, question.answers[0], threshold) for answer, question in pairs]
            scores[f"WUPS_{threshold}"] = np.array(each)
    names = [question.image for question in questions]
    return {
        **{name: float(values.mean()) for name, values in scores.items()},
        "split": config.split,
        "questions": len(questions),
        "images": len(set(names)),
        "seen_in_training": seen,
        "unfinished_run": unfinished_run(config.model),
        "intervals": {name: interval(values, names) for name, values in scores.items()},
    }


def open_answerer(config: UseConfig) -> Answerer:
    recorded = recorded_settings(config.model).get("encoder_weights")
    weights = config.encoder_weights or (Path(str(recorded)) if recorded else None)
    return Answerer.load(config.model, encoder_weights=weights, precision=config.runtime.precision)


def interval(scores: Float[np.ndarray, " questions"], images: Sequence[str]) -> list[float]:
    """A 95% bootstrap interval. It draws images, whose questions are not independent."""
    image_of = np.unique(images, return_inverse=True)[1]
    sums, counts = np.bincount(image_of, scores), np.bincount(image_of)
    generator = np.random.default_rng(0)
    draws = (generator.integers(len(sums), size=len(sums)) for _ in range(_BOOTSTRAP_SAMPLES))
    means = [sums[drawn].sum() / counts[drawn].sum() for drawn in draws]
    return np.quantile(means, [0.025, 0.975]).tolist()


def _source(config: VqaEvaluateConfig) -> QuestionSource:
    """The flags, and where they are silent, the data that the model was trained on."""
    recorded = recorded_settings(config.model)
    if config.data:
        recorded.pop("images", None)
    elif not recorded:
        raise InputError(f"{config.model} has no {RUN_FILE} that names its data. Add --data.")
    settings: dict[str, Any] = {}
    for name, kind in {"data": Path, "images": Path, "encoding": str, "split_seed": int}.items():
        typed = getattr(config, name)
        if (value := recorded.get(name) if typed is None else typed) is not None:
            settings[name] = kind(value)
    return QuestionSource(**settings)
