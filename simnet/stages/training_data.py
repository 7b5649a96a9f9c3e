"""Reading the training and validation splits with their features, and keeping them apart.

The test split is never encoded or scored. It is looked at only to leave its copies out.
"""

import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from data_tools.datasets import Example
from data_tools.datasets.findings import enumerate_cases
from data_tools.datasets.identity import (
    TrainingKeys,
    are_copies,
    caption_keys,
    image_keys,
    keys_to_record,
    telling_keys,
)
from data_tools.datasets.loading import open_dataset
from data_tools.errors import InputError
from data_tools.features.cache import digest_files
from data_tools.features.files import FeatureFile, Features
from data_tools.io.progress import say, warn
from data_tools.text.checks import fitting_length, training_faults
from data_tools.text.language import usual_unit
from data_tools.text.vocabulary import SPECIAL_WORDS, TextConfig, Vocabulary
from simnet.config.commands import VALIDATION_LOSS, RunConfig
from simnet.config.features import FeatureConfig
from simnet.config.model import ModelConfig
from simnet.encoders.features import load_features
from simnet.encoders.vit_configs import is_vit_name, plain_name
from simnet.encoders.weights import read_checkpoint
from simnet.models.tokenizers import ImageCaptions
from simnet.parts.model import EncoderRecord, Model
from simnet.parts.roles import Projection
from simnet.runtime import Precision
from simnet.saved.features import features_for, rows_of, with_regions_from
from simnet.saved.seen import leave_out_seen, training_keys
from simnet.stages.scoring import needs_images
from simnet.stages.unpaired import ENCODER_FOR_TEXT, encode_unpaired, read_unpaired
from simnet.training.data import TrainingData

Run = TypeVar("Run", bound=RunConfig)


def load_training_data(
    config: RunConfig, precision: Precision, init: Model | None = None, with_regions: bool = True
) -> TrainingData:
    every: Sequence[Example] = ()
    if config.source.data or not config.unpaired.text:
        every = open_dataset(config.source, need_images=_needs_image_files(config)).examples
    lines = limited(read_unpaired(config, every, init), config) if config.unpaired.text else []
    examples = limited([e for split in ("train", "val") for e in every if e.split == split], config)
    _check_splits(examples + lines, config)

    tower = _separate_tower(config, init)
    features = _load_features(config, examples, precision, init, with_regions and not tower)
    if tower:
        encode = partial(_encoded_by, tower, config.model.grid)
        features = with_regions_from(features, examples, encode, precision)
    encoded = set(features.names)
    examples = [example for example in examples if example.name in encoded]
    earlier = training_keys(init) if init else None
    if examples and not config.source.keep_copies:
        kept = _without_copies(examples, features, every, config)
        kept += _unseen_validation(examples, features, earlier, init)
        examples, features = [examples[n] for n in kept], rows_of(features, kept)
    _check_splits(examples + lines, config)

    photographs, text_lines = _count_training(examples), _count_training(lines)
    keys = TrainingKeys(
        keys_to_record(examples[:photographs], features), caption_keys(lines[:text_lines])
    )
    values, parts = features.values, init.playing(Projection) if init else {}
    if lines:
        stand_ins, parts = encode_unpaired(config, lines, features, photographs, init, precision)
        order = np.argsort([each.split == "val" for each in examples + lines], kind="stable")
        values = np.vstack([values, stand_ins])[order]
        examples = sorted(examples + lines, key=lambda each: each.split == "val")
    vectors = values
    for part in parts.values():
        vectors = part.project(vectors)

    text, captions = _split_into_tokens(config, examples, init)
    data = TrainingData(
        examples=examples,
        training=photographs + text_lines,
        captions=captions,
        text=text,
        encoder=EncoderRecord(features.encoder, features.weights, features.values.shape[1]),
        features=values,
        vectors=vectors,
        regions=features.regions,
        region_encoder=tower,
        parts=parts,
        trained_on=keys | earlier if earlier else keys,
        training_text=text_lines,
        held_out_text=len(lines) - text_lines,
    )
    _describe(data, config)
    return data


def as_loaded(config: Run, data: TrainingData) -> Run:
    """With what loading has settled: the tokens, their limit, and the commit of a hub encoder."""
    extraction = config.extraction
    if extraction.encoder and is_vit_name(extraction.encoder) and not config.is_recorded:
        extraction = replace(extraction, encoder=data.encoder.name)
    return replace(config, text=data.text, extraction=extraction)


def batch_size_for(
    config: RunConfig, data: TrainingData, steps: int = 200, smallest: int = 32
) -> int:
    """Smaller than the config's if an epoch would otherwise have too few steps."""
    captions, size = sum(map(len, data.training_set.captions.texts)), smallest
    while captions // (2 * size) >= steps:
        size *= 2
    return min(size, config.training.batch_size)


def _needs_image_files(config: RunConfig) -> bool:
    metric = getattr(config, "selection_metric", VALIDATION_LOSS)
    has_features = config.extraction.features and not config.model.is_pretrained
    return not has_features or (metric != VALIDATION_LOSS and needs_images([metric]))


def _count_training(examples: Sequence[Example]) -> int:
    return sum(example.split == "train" for example in examples)


def limited(examples: list[Example], config: RunConfig) -> list[Example]:
    """The training examples come first. A higher limit keeps those that a lower one kept."""
    training = _count_training(examples)
    order = np.random.default_rng(config.source.split_seed).permutation(training)
    return [examples[n] for n in np.sort(order[: config.limit])] + examples[training:]


def _without_copies(
    examples: list[Example], features: Features, every: Sequence[Example], config: RunConfig
) -> list[int]:
    """The places of the training images that are no copy of a validation or test image."""
    training, keys = _count_training(examples), telling_keys(examples, features)
    test = [example for example in every if example.split == "test"]
    held_out = np.vstack([keys[training:], image_keys(test, _unencoded(test, config))])
    is_copy = are_copies(keys[:training], held_out)
    if copies := [examples[n].name for n in np.flatnonzero(is_copy)]:
        say(
            f"{len(copies):,} training images are copies of val or test images, and are left "
            f"out: {enumerate_cases(copies, most=3)}"
        )
    return np.flatnonzero(~is_copy).tolist()


def _unencoded(examples: Sequence[Example], config: RunConfig) -> Features | None:
    """What identifies these images without encoding them: supplied features, or their bytes."""
    if path := config.extraction.features:
        with suppress(InputError):  # the file needn't have the test images
            return FeatureFile(path.expanduser()).read([example.name for example in examples])
        return None
    digests = digest_files([example.path for example in examples if example.path])
    return Features((), np.zeros((len(examples), 1), np.float32), digests=digests)


def _unseen_validation(
    examples: list[Example], features: Features, earlier: TrainingKeys | None, init: Model | None
) -> list[int]:
    """The places of the validation images that the starting model was not trained on."""
    training = _count_training(examples)
    if not (init and earlier and (held_out := examples[training:])):
        return list(range(training, len(examples)))
    is_seen = earlier.knows(held_out, features.after(training))
    unseen = leave_out_seen(is_seen, [example.name for example in held_out], init.folder, "val")
    return [training + place for place in unseen]


def _split_into_tokens(
    config: RunConfig, examples: list[Example], init: Model | None
) -> tuple[TextConfig, ImageCaptions]:
    """The unit and the length limit suit the training captions, unless they were given."""
    training, texts = _count_training(examples), [example.captions for example in examples]
    if not init:
        unit = usual_unit(caption for image in texts[:training] for caption in image)
        config = config.fitted_to_data(tokens=unit)
    # Interned, since a large data set repeats each word thousands of times.
    words = [[list(map(sys.intern, config.text.tokenize(c))) for c in image] for image in texts]
    rows = [caption for image in words[:training] for caption in image]
    text = config.fitted_to_data(max_length=fitting_length(rows, config.text.max_length)).text
    if text.max_length != config.text.max_length:
        say(f"These captions are long, so --max-length is {text.max_length}")
    return text, ImageCaptions(texts, words)


def _describe(data: TrainingData, config: RunConfig) -> None:
    rows = [caption for image in data.training_set.captions.words for caption in image]
    known = len(Vocabulary.build(rows, data.text.min_count)) - len(SPECIAL_WORDS)
    if not known:
        raise InputError(
            f"No {data.text.tokens} in {config.source.data or '--text'} is common enough for the "
            "vocabulary. Lower --min-count, or try --tokens character."
        )
    lines = f" and {data.training_text:,} lines of text" if data.training_text else ""
    say(
        f"{data.training - data.training_text:,} training images{lines} with {len(rows):,} "
        f"captions, {len(data.validation):,} validation images, {known:,} {data.text.tokens}s"
    )
    for fault, share in training_faults(rows, data.text):
        warn(f"{fault}: {share}")


def _separate_tower(config: RunConfig, init: Model | None) -> EncoderRecord | None:
    """A vision-language model's, if the images' vectors are to come from somewhere else."""
    if not config.model.is_pretrained:
        return None
    if init and init.weights:
        return init.region_encoder
    decoder, extraction = config.model.decoder, config.extraction
    is_own = plain_name(extraction.encoder or decoder) == plain_name(decoder)
    if is_own and not (init or extraction.features):
        return None
    tower = read_checkpoint(decoder)
    return EncoderRecord(tower.spec.name, tower.fingerprint, tower.spec.feature_width)


def _encoded_by(
    tower: EncoderRecord,
    grid: int,
    examples: Sequence[Example],
    config: FeatureConfig,
    precision: Precision,
) -> Features:
    name = str(tower.name)
    return load_features(examples, config, default_encoder=name, precision=precision, grid=grid)


def _load_features(
    config: RunConfig,
    examples: Sequence[Example],
    precision: Precision,
    init: Model | None,
    with_regions: bool,
) -> Features:
    extraction, grid = config.extraction, config.model.wanted_grid
    if config.unpaired.text or not with_regions:  # text has no regions
        grid = 0
    elif init and init.weights:
        grid = init.grid
    if init:
        features = features_for(init.by_encoder[0], examples, extraction, precision, grid)
    else:
        default = "vgg16" if config.source.data else "resnet50"
        default = ENCODER_FOR_TEXT if config.unpaired.text else default
        if config.model.is_pretrained and grid:
            extraction = replace(extraction, encoder=config.model.decoder)
        features = load_features(
            examples, extraction, default_encoder=default, precision=precision, grid=grid
        )
    if grid:
        _check_regions(features, config)
    return features


def _check_splits(examples: list[Example], config: RunConfig) -> None:
    if missing := {"train", "val"} - {example.split for example in examples}:
        raise InputError(
            f"{config.source.data} has no images in the {min(missing)} split, and training needs "
            "both train and val. `simnet check` shows what was read."
        )


def _check_regions(features: Features, config: RunConfig) -> None:
    source, model = config.extraction.features or features.encoder, config.model
    if features.regions is None:
        if "AT" in model.layout:
            raise InputError(
                f"An AT layer attends to regions, and {source} gives only a vector for each image. "
                "`simnet extract --regions` writes those of a built-in encoder or a ViT."
            )
        say(f"{source} gives no regions, so the TF layers see each image's vector")
    elif model.grid not in (ModelConfig.grid, math.sqrt(count := features.regions.shape[1])):
        raise InputError(
            f"{source} has {count:,} regions for each image, which are used as they are. "
            f"Leave --grid out, or extract with --grid {model.grid}."
        )
