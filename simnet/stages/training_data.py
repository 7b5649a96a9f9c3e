"""The training and validation splits as both stages need them. The test split is never touched."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from data_tools.datasets import Example
from data_tools.datasets.identity import Keys, keys_to_record
from data_tools.datasets.loading import open_dataset
from data_tools.errors import InputError
from data_tools.features.files import FeatureFile, Features
from data_tools.features.regions import ImageFeatures, RegionStore
from data_tools.io.progress import say, warn
from data_tools.io.storage import fingerprint
from data_tools.io.tensor_files import Tensors
from data_tools.text.checks import tokenizer_faults, training_faults
from data_tools.text.vocabulary import SPECIAL_WORDS, Vocabulary
from simnet.config.commands import PretrainConfig, RunConfig
from simnet.config.model import ModelConfig
from simnet.encoders.features import load_features
from simnet.runtime import Precision
from simnet.saved.decoders import SavedDecoder
from simnet.saved.features import features_for
from simnet.saved.models import EncoderRecord
from simnet.saved.recorded import count_seen, data_fingerprint, training_images
from simnet.similarity.bridge import Bridge

_ENCODER_FOR_TEXT = "siglip"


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
    regions: RegionStore | np.ndarray | None
    raw_features: Float[np.ndarray, "images width"]
    """As the encoder gives them. `features` have crossed the bridge, if there is one."""
    bridge: Tensors
    training_text: int
    """How many of the last training examples are captions without photographs."""
    held_out_text: int
    """How many of the last validation examples are."""

    @property
    def images(self) -> ImageFeatures:
        return ImageFeatures(self.features, self.regions)

    @property
    def validation(self) -> list[Example]:
        return self.examples[self.training :]

    @property
    def bridge_weights(self) -> Tensors:
        return {f"bridge.{name}": tensor for name, tensor in self.bridge.items()}

    def fingerprints(self) -> dict[str, str]:
        data = data_fingerprint(self.examples, self.tokens)
        found = {"data": data, "features": fingerprint(self.raw_features)}
        if isinstance(self.regions, RegionStore):
            found["regions"] = fingerprint(self.regions.checksums)
        return found


def load_training_data(
    config: RunConfig, precision: Precision, init: SavedDecoder | None = None
) -> TrainingData:
    source, has_text = config.source, bool(config.unpaired.text)
    every: Sequence[Example] = ()
    if source.data or not has_text:
        every = open_dataset(source, need_images=config.extraction.features is None).examples
    groups = _read_text(config, every, init) if has_text else []
    examples = [each for split in ("train", "val") for each in every if each.split == split]
    examples, groups = _limited(examples, config), _limited(groups, config)
    _check_splits(examples + groups, config)
    features = _load_features(config, examples, precision, init)
    encoded = set(features.names)
    examples = [example for example in examples if example.name in encoded]
    _check_splits(examples + groups, config)

    training = sum(example.split == "train" for example in examples)
    keys = keys_to_record(examples[:training], features)
    if init and (earlier := training_images(init)) is not None:
        if examples[training:]:
            count_seen(earlier, examples[training:], features.after(training), init.folder)
        keys = np.union1d(keys, earlier)

    values, bridge = features.values, init.part("bridge") if init else {}
    taught = sum(group.split == "train" for group in groups)
    if has_text:
        from simnet.stages.unpaired import encode_unpaired

        text, bridge = encode_unpaired(config, groups, features, training, init, precision)
        values = np.vstack([values[:training], text[:taught], values[training:], text[taught:]])
        examples = examples[:training] + groups[:taught] + examples[training:] + groups[taught:]
        keys, training = np.union1d(keys, keys_to_record(groups[:taught])), training + taught

    # Interned, since a large data set repeats each word thousands of times.
    tokens = [
        [list(map(sys.intern, config.text.tokenize(text))) for text in example.captions]
        for example in examples
    ]
    captions = [caption for image in tokens[:training] for caption in image]
    vocabulary = Vocabulary.build(captions, config.text.min_count)
    if len(vocabulary) == len(SPECIAL_WORDS):
        raise InputError(
            f"No {config.text.tokens} in {source.data or '--text'} is common enough for the "
            "vocabulary. Lower --min-count, or try --tokens character."
        )
    text_lines = f" and {taught:,} lines of text" * has_text
    say(
        f"{training - taught:,} training images{text_lines} with {len(captions):,} captions, "
        f"{len(examples) - training:,} validation images, "
        f"{len(vocabulary) - len(SPECIAL_WORDS):,} {config.text.tokens}s"
    )
    written = [text for example in examples[:training] for text in example.captions]
    for fault, share in (
        *training_faults(captions, config.text),
        *tokenizer_faults(written, config.text),
    ):
        warn(f"{fault}: {share}")
    encoder = EncoderRecord(features.encoder, features.weights, features.values.shape[1])
    inputs, held_out = Bridge(bridge)(values) if bridge else values, len(groups) - taught
    found = features.regions, values, bridge, taught, held_out
    return TrainingData(examples, training, inputs, encoder, tokens, vocabulary, keys, *found)


def _limited(examples: list[Example], config: RunConfig) -> list[Example]:
    """The training examples come first. A higher limit keeps those that a lower one kept."""
    training = sum(example.split == "train" for example in examples)
    order = np.random.default_rng(config.source.split_seed).permutation(training)
    return [examples[n] for n in np.sort(order[: config.limit])] + examples[training:]


def _read_text(
    config: RunConfig, examples: Sequence[Example], init: SavedDecoder | None
) -> list[Example]:
    """All that can be refused is refused here, before any image is encoded."""
    from simnet.encoders.text import check_text_side
    from simnet.stages.unpaired import read_unpaired

    extraction = config.extraction
    name = init.description.encoder.name if init else extraction.encoder
    if extraction.features and not (
        name := name or FeatureFile(extraction.features.expanduser()).encoder
    ):
        raise InputError(f"--text must know what made {extraction.features}. Add --encoder.")
    check_text_side(name or _ENCODER_FOR_TEXT, extraction.encoder_weights)
    if init and not init.part("bridge"):
        raise InputError(
            f"The model in {init.folder} was trained without --text, and can't read it. "
            "Give --text to pretrain too, or start --from-scratch."
        )
    if "AT" in config.model.layout:
        raise InputError("--text has no regions, and an AT layer needs them. Use ST or TF layers.")
    return read_unpaired(config, examples)


def _load_features(
    config: RunConfig, examples: Sequence[Example], precision: Precision, init: SavedDecoder | None
) -> Features:
    extraction, grid = config.extraction, config.model.wanted_grid
    if config.unpaired.text or (
        isinstance(config, PretrainConfig) and config.objective == "embedding"
    ):
        grid = 0  # text has no regions, and an embedding has no decoder
    elif init and init.part("tower"):
        grid = init.description.grid
    if init:
        features = features_for(init, examples, extraction, precision, grid)
    else:
        default = "vgg16" if config.source.data else "resnet50"
        default = _ENCODER_FOR_TEXT if config.unpaired.text else default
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
