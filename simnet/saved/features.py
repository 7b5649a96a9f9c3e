"""The features that a saved model expects: from its own encoder, or from a file that fits it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from data_tools.datasets import Example
from data_tools.errors import InputError
from data_tools.features.cache import digest_files
from data_tools.features.files import FeatureFile, Features
from data_tools.io.progress import progress_bar
from simnet.config.commands import FeatureConfig
from simnet.encoders.catalog import ENCODERS
from simnet.encoders.features import load_features
from simnet.encoders.weights import Checkpoint, read_checkpoint
from simnet.runtime import Precision
from simnet.saved.decoders import SavedDecoder
from simnet.saved.models import WEIGHTS_FILE, EncoderRecord

if TYPE_CHECKING:
    from simnet.encoders.loading import Encoder

TRAINED = "trained with the model"
"""In place of a fingerprint, for an encoder whose weights are in the model's own file."""


def features_for(
    saved: SavedDecoder, examples: Sequence[Example], config: FeatureConfig, precision: Precision
) -> Features:
    own = saved.description.encoder
    if config.encoder:
        named = EncoderRecord(config.encoder, None, ENCODERS[config.encoder].feature_width)
        saved.check_features(named, "--encoder")
    if config.features:
        file = FeatureFile(config.features.expanduser())
        if saved.part("encoder"):
            raise InputError(
                f"The model in {saved.folder} has an encoder of its own, which didn't make "
                f"{config.features}. Leave --features out."
            )
        saved.check_features(EncoderRecord(file.encoder, file.weights, file.width), config.features)
        if config.encoder_weights and own.name and config.encoder_weights.expanduser().exists():
            checkpoint_for(saved, config.encoder_weights)  # refuses weights that aren't the model's
        features = file.read([example.name for example in examples])
        return replace(
            features,
            encoder=own.name or file.encoder or config.encoder,
            weights=own.weights or file.weights,
        )
    if saved.part("encoder"):
        return encode_examples(checkpoint_for(saved, None).load(precision), examples)

    name = config.encoder or _encoder_name(saved)
    if config.encoder_weights or own.weights:  # refuse other weights before hours of encoding
        _checked(saved, read_checkpoint(name, config.encoder_weights))
    return load_features(examples, config, default_encoder=name, precision=precision)


def checkpoint_for(saved: SavedDecoder, weights: Path | None) -> Checkpoint:
    name = _encoder_name(saved)
    if trained := saved.part("encoder"):
        return Checkpoint(ENCODERS[name], saved.folder / WEIGHTS_FILE, trained, TRAINED)
    return _checked(saved, read_checkpoint(name, weights))


def encode_examples(encoder: "Encoder", examples: Sequence[Example]) -> Features:
    """Without the cache, for an encoder whose weights belong to one model."""
    from simnet.encoders.streaming import encode_each

    values = np.empty((len(examples), encoder.spec.feature_width), np.float32)
    with progress_bar("Encoding images", len(examples)) as advance:
        paths = [example.path for example in examples if example.path]
        for row, outcome in zip(values, encode_each(encoder, paths), strict=True):
            if isinstance(outcome, InputError):
                raise outcome
            row[:] = outcome
            advance(1)
    names = tuple(example.name for example in examples)
    return Features(names, values, encoder.spec.name, encoder.weights, digest_files(paths))


def _checked(saved: SavedDecoder, checkpoint: Checkpoint) -> Checkpoint:
    spec = checkpoint.spec
    found = EncoderRecord(spec.name, checkpoint.fingerprint, spec.feature_width)
    saved.check_features(found, checkpoint.path)
    return checkpoint


def _encoder_name(saved: SavedDecoder) -> str:
    if (name := str(saved.description.encoder.name)) in ENCODERS:
        return name
    raise InputError(
        f"The model in {saved.folder} was trained on features from {saved.description.encoder}, "
        "so it can't read images. If a plug-in registers that encoder, name its file with "
        "--plugin. Otherwise only `simnet evaluate --features` and `caption_features` can use it."
    )
