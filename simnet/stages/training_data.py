"""The training and validation splits as both stages need them. The test split is never touched."""

import sys
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from data_tools.datasets import Example
from data_tools.datasets.loading import open_dataset
from data_tools.errors import InputError
from data_tools.io.progress import say
from data_tools.io.storage import fingerprint
from data_tools.text.tokenizer import tokenize
from data_tools.text.vocabulary import SPECIAL_WORDS, Vocabulary
from simnet.config.commands import RunConfig
from simnet.encoders.features import load_features
from simnet.runtime import Precision
from simnet.saved.decoders import SavedDecoder
from simnet.saved.features import features_for
from simnet.saved.models import EncoderRecord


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

    @property
    def validation(self) -> list[Example]:
        return self.examples[self.training :]

    def fingerprints(self) -> dict[str, str]:
        rows = ((e.name, e.split, t) for e, t in zip(self.examples, self.tokens, strict=True))
        return {"data": fingerprint(*rows), "features": fingerprint(self.features)}


def load_training_data(
    config: RunConfig, precision: Precision, init: SavedDecoder | None = None
) -> TrainingData:
    source, extraction = config.source, config.extraction
    dataset = open_dataset(source, need_images=extraction.features is None)
    examples = dataset.split("train") + dataset.split("val")
    _check_splits(examples, config)

    if init:
        features = features_for(init, examples, extraction, precision)
    else:
        default = "vgg16" if source.data else "resnet50"
        features = load_features(examples, extraction, default_encoder=default, precision=precision)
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
    encoder = EncoderRecord(features.encoder, features.weights, features.values.shape[1])
    return TrainingData(examples, training, features.values, encoder, tokens, vocabulary)


def _check_splits(examples: list[Example], config: RunConfig) -> None:
    if missing := {"train", "val"} - {example.split for example in examples}:
        raise InputError(
            f"{config.source.data} has no images in the {min(missing)} split, and training needs "
            "both train and val. `simnet check` shows what was read."
        )
