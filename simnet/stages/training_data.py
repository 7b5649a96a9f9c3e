"""The training and validation splits as both stages need them. The test split is never touched."""

import math
import sys
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from data_tools.datasets import Example
from data_tools.datasets.identity import Keys, keys_to_record
from data_tools.datasets.loading import open_dataset
from data_tools.errors import InputError
from data_tools.features.files import Features
from data_tools.features.regions import ImageFeatures, RegionStore
from data_tools.io.progress import say, warn
from data_tools.io.storage import fingerprint
from data_tools.text.checks import training_faults
from data_tools.text.tokenizer import tokenize
from data_tools.text.vocabulary import SPECIAL_WORDS, Vocabulary
from simnet.config.commands import PretrainConfig, RunConfig
from simnet.config.model import ModelConfig
from simnet.encoders.features import load_features
from simnet.runtime import Precision
from simnet.saved.decoders import SavedDecoder
from simnet.saved.features import features_for
from simnet.saved.models import EncoderRecord
from simnet.saved.recorded import count_seen, data_fingerprint, training_images


@dataclass(frozen=True)
class TrainingData:
    examples: list[Example]
    """The training images, and then the validation images."""
    training: int
    """How many are for training."""
    features: Float[np.ndarray, "images width"]
    encoder: EncoderRecord
    tokens: list[list[list[str]]]
    """Each image's captions."""
    vocabulary: Vocabulary
    training_images: Keys
    """Of this run's, and of those that the starting model was trained on."""
    regions: RegionStore | np.ndarray | None = None

    @property
    def images(self) -> ImageFeatures:
        return ImageFeatures(self.features, self.regions)

    @property
    def validation(self) -> list[Example]:
        return self.examples[self.training :]

    def fingerprints(self) -> dict[str, str]:
        data = data_fingerprint(self.examples, self.tokens)
        found = {"data": data, "features": fingerprint(self.features)}
        if isinstance(self.regions, RegionStore):
            found["regions"] = fingerprint(self.regions.checksums)
        return found


def load_training_data(
    config: RunConfig, precision: Precision, init: SavedDecoder | None = None
) -> TrainingData:
    source, extraction = config.source, config.extraction
    dataset = open_dataset(source, need_images=extraction.features is None)
    examples = dataset.split("train") + dataset.split("val")
    _check_splits(examples, config)

    grid = config.model.wanted_grid
    if isinstance(config, PretrainConfig) and config.objective == "embedding":
        grid = 0  # it trains no decoder
    elif init and init.part("tower"):
        grid = init.description.grid
    if init:
        features = features_for(init, examples, extraction, precision, grid)
    else:
        default = "vgg16" if source.data else "resnet50"
        features = load_features(
            examples, extraction, default_encoder=default, precision=precision, grid=grid
        )
    if grid:
        _check_regions(features, config)
    encoded = set(features.names)
    examples = [example for example in examples if example.name in encoded]
    _check_splits(examples, config)

    # Interned, since a large data set repeats each word thousands of times.
    tokens = [
        [list(map(sys.intern, tokenize(text, config.text.tokens))) for text in example.captions]
        for example in examples
    ]
    training = sum(example.split == "train" for example in examples)
    captions = [caption for image in tokens[:training] for caption in image]
    vocabulary = Vocabulary.build(captions, config.text.min_count)
    if len(vocabulary) == len(SPECIAL_WORDS):
        raise InputError(
            f"No {config.text.tokens} in {source.data} is common enough for the vocabulary. "
            "Lower --min-count, or try --tokens character."
        )
    say(
        f"{training:,} training images with {len(captions):,} captions, "
        f"{len(examples) - training:,} validation images, "
        f"{len(vocabulary) - len(SPECIAL_WORDS):,} {config.text.tokens}s"
    )
    for fault, share in training_faults(captions, config.text):
        warn(f"{fault}: {share}")
    encoder = EncoderRecord(features.encoder, features.weights, features.values.shape[1])
    keys = keys_to_record(examples[:training], features)
    if init and (earlier := training_images(init)) is not None:
        count_seen(earlier, examples[training:], features.after(training), init.folder)
        keys = np.union1d(keys, earlier)
    return TrainingData(
        examples, training, features.values, encoder, tokens, vocabulary, keys, features.regions
    )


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
