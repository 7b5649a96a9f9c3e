"""Caption a split with a model, and score that. Images that it was trained on are left out."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from data_tools.datasets import Example
from data_tools.datasets.loading import open_dataset
from data_tools.errors import InputError
from data_tools.features.files import Features
from data_tools.io.progress import warn
from data_tools.io.storage import check_output
from data_tools.text.checks import length_faults
from data_tools.text.vocabulary import MAX_LENGTH
from data_tools.tokenizer import TokenUnit, tokenize
from simnet import runtime
from simnet.config.evaluation import EvaluateConfig
from simnet.config.settings import with_settings
from simnet.models.tokenizers import ImageCaptions
from simnet.parts.model import Model
from simnet.saved.features import features_for, rows_of
from simnet.saved.models import read_ensemble
from simnet.saved.recorded import recorded_data
from simnet.saved.runs import RUN_FILE, unfinished_run
from simnet.saved.seen import leave_out_seen, training_keys
from simnet.stages.scoring import Evaluation, needs_images, requested_metrics, score_captions

if TYPE_CHECKING:
    from simnet.decoding.generator import Caption, CaptionGenerator, MemberFeatures


def score_model(config: EvaluateConfig, attention: bool = False) -> Evaluation:
    """Data flags that were not given take the values of the run that made the model."""
    from simnet.decoding.generator import CaptionGenerator  # a results file needs no JAX

    models = read_ensemble(config.model)
    configs = [_with_recorded_data(config, model, is_first=model is models[0]) for model in models]
    config, precision = configs[0], runtime.start(config.runtime)
    if config.save_results:
        check_output(config.save_results, "--save-results")
    generator = CaptionGenerator.of(models, precision)

    need_images = needs_images(requested_metrics(config.scoring))
    need_images |= not all(c.extraction.features for c in configs)
    need_images |= any(model.region_encoder for model in models)
    dataset = open_dataset(config.source, need_images=need_images)
    if not (examples := dataset.split(config.split)):
        raise InputError(
            f"{config.source.data} has no {config.split} split. Choose another with --split."
        )
    features = [
        features_for(model, examples, own.extraction, precision)
        for model, own in zip(models, configs, strict=True)
    ]
    seen, kept = _unseen(models, examples, features)
    scored, images = [examples[n] for n in kept], [rows_of(f, kept).images for f in features]

    options: Any = {"attention": attention, "confidence": config.per_image}
    written = generator.generate(
        images, config.decoding, sources=[e.path for e in scored], **options
    )
    best = {example.id: own[0] for example, own in zip(scored, written, strict=True)}
    texts, training = {image: each.text for image, each in best.items()}, dataset.split("train")
    evaluation = score_captions(texts, examples, config, training or dataset.examples)

    unfinished = (unfinished_run(model.folder, model.is_finished) for model in models)
    traits = {
        "perplexity": _perplexity(generator, models[0], images, scored, config.decoding.prompt),
        **variety(list(best.values()), training, config.tokens),
        **evaluation.traits,
        "seen_in_training": seen,
        "unfinished_run": next(filter(None, unfinished), None),
    }
    return replace(evaluation, traits=traits, written=best)


def variety(
    captions: Sequence["Caption"], training: Sequence[Example], unit: TokenUnit
) -> dict[str, float]:
    written = [tuple(tokenize(caption.text, unit)) for caption in captions]
    novel = set(written).difference(tuple(tokenize(c, unit)) for e in training for c in e.captions)
    return {
        "novel_share": sum(w in novel for w in written) / len(written) if training else math.nan,
        "unfinished_share": sum(not caption.finished for caption in captions) / len(written),
    }


def _with_recorded_data(config: EvaluateConfig, model: Model, is_first: bool) -> EvaluateConfig:
    if config.extraction.skip_damaged:
        raise InputError("A split is only ever scored whole. Leave --skip-damaged out.")
    recorded = recorded_data(model.folder, config.given)
    if is_first and not (config.source.data or recorded.get("data")):
        if not (model.folder / RUN_FILE).exists():
            raise InputError(f"{model.folder} doesn't record its data. Name some with --data.")
        if recorded.get("text"):
            raise InputError(f"{model.folder} was trained on text alone. Name some --data.")
    own = {"tokens": model.text.tokens, "skip_damaged": False}
    return with_settings(config, recorded | own | dict(config.given))


def _unseen(
    models: Sequence[Model], examples: Sequence[Example], features: Sequence[Features]
) -> tuple[int | None, Sequence[int]]:
    """How many any of the models was trained on, if that can be told, and the places to score."""
    keys, is_seen = [training_keys(model) for model in models], np.zeros(len(examples), bool)
    for known, own in zip(keys, features, strict=True):
        is_seen |= known.knows(examples, own) if known else False
    count = int(is_seen.sum()) or (0 if all(keys) else None)
    if (split := examples[0].split) == "train":  # these are asked for on purpose
        return count, range(len(examples))
    name = models[0].folder if len(models) == 1 else "The ensemble"
    return count, leave_out_seen(is_seen, [example.name for example in examples], name, split)


def _perplexity(
    generator: "CaptionGenerator",
    model: Model,
    features: "MemberFeatures",
    examples: Sequence[Example],
    prompt: str | None,
) -> float:
    """For each token of the whole references, with their ends. Rare words are unknown."""
    texts = [example.captions for example in examples]
    words = [[model.text.tokenize(caption) for caption in image] for image in texts]
    rows, remedy = [c for image in words for c in image], "train with a higher --max-length"
    for fault, share in length_faults(rows, model.text.max_length, remedy):
        warn(f"in the references, {fault}: {share}")
    table = model.tokenizer.table(ImageCaptions(texts, words), MAX_LENGTH)
    return math.exp(generator.loss(features, table, prompt))
