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
from simnet.config.features import FeatureConfig
from simnet.encoders.features import check_mean_is_vector, load_features, read_supplied
from simnet.encoders.vit_configs import find_encoder, is_known
from simnet.encoders.weights import Checkpoint, read_checkpoint
from simnet.runtime import Precision
from simnet.saved.decoders import SavedDecoder
from simnet.saved.models import WEIGHTS_FILE, EncoderRecord

if TYPE_CHECKING:
    from simnet.encoders.loading import Encoder

TRAINED = "trained with the model"
"""In place of a fingerprint, for an encoder whose weights are in the model's own file."""


def features_for(
    saved: SavedDecoder,
    examples: Sequence[Example],
    config: FeatureConfig,
    precision: Precision,
    grid: int | None = None,
) -> Features:
    """`grid` is the model's own, unless it has no decoder yet."""
    own, grid = saved.description.encoder, saved.description.grid if grid is None else grid
    if config.encoder and config.encoder != own.name:
        spec = find_encoder(config.encoder, config.encoder_weights)
        named = EncoderRecord(spec.name, None, spec.feature_width)
        saved.check_features(named, "--encoder")
    if config.features:
        file = FeatureFile(config.features.expanduser())
        if saved.part("encoder"):
            raise InputError(
                f"The model in {saved.folder} has an encoder of its own, which didn't make "
                f"{config.features}. Leave --features out."
            )
        saved.check_features(EncoderRecord(file.encoder, file.weights, file.width), config.features)
        saved.check_regions(file.region_shape, config.features)
        if not file.has_vectors and is_known(own.name):
            check_mean_is_vector(find_encoder(str(own.name), config.encoder_weights), file.path)
        if config.encoder_weights and own.name and config.encoder_weights.expanduser().exists():
            checkpoint_for(saved, config.encoder_weights)  # refuses weights that aren't the model's
        features = read_supplied(file, examples, bool(grid))
        return replace(
            features,
            encoder=own.name or file.encoder or config.encoder,
            weights=own.weights or file.weights,
        )
    if saved.part("encoder"):
        return encode_examples(
            checkpoint_for(saved, config.encoder_weights).load(precision), examples, grid
        )

    name = config.encoder or _encoder_name(saved)
    if (
        config.encoder_weights or own.weights or saved.description.regions
    ):  # refuse other weights before hours of encoding
        _checked(saved, read_checkpoint(name, config.encoder_weights))
    return load_features(examples, config, default_encoder=name, precision=precision, grid=grid)


def checkpoint_for(saved: SavedDecoder, weights: Path | None) -> Checkpoint:
    name = _encoder_name(saved)
    if trained := saved.part("encoder"):
        return Checkpoint(
            find_encoder(name, weights), saved.folder / WEIGHTS_FILE, trained, TRAINED
        )
    return _checked(saved, read_checkpoint(name, weights))


def encode_examples(encoder: "Encoder", examples: Sequence[Example], grid: int = 0) -> Features:
    """Without the cache, for an encoder whose weights belong to one model."""
    from simnet.encoders.streaming import encode_each

    values = np.empty((len(examples), encoder.spec.feature_width), np.float32)
    shape = len(examples), grid**2, encoder.spec.region_width
    regions = np.empty(shape, np.float16) if grid else None
    with progress_bar("Encoding images", len(examples)) as advance:
        paths = [example.path for example in examples if example.path]
        for row, outcome in zip(
            range(len(values)), encode_each(encoder, paths, grid=grid), strict=True
        ):
            if isinstance(outcome, InputError):
                raise outcome
            values[row] = outcome.vectors
            if regions is not None:
                regions[row] = outcome.regions
            advance(1)
    names = tuple(example.name for example in examples)
    return Features(names, values, encoder.spec.name, encoder.weights, digest_files(paths), regions)


def _checked(saved: SavedDecoder, checkpoint: Checkpoint) -> Checkpoint:
    spec = checkpoint.spec
    found = EncoderRecord(spec.name, checkpoint.fingerprint, spec.feature_width)
    saved.check_features(found, checkpoint.path)
    grid = min(saved.description.grid, spec.finest_grid)
    saved.check_regions((grid**2, spec.region_width) if grid else None, spec.name)
    return checkpoint


def _encoder_name(saved: SavedDecoder) -> str:
    if is_known(name := str(saved.description.encoder.name)):
        return name
    raise InputError(
        f"The model in {saved.folder} was trained on features from {saved.description.encoder}, "
        "so it can't read images. If a plug-in registers that encoder, name its file with "
        "--plugin. Otherwise only `simnet evaluate --features` and `caption_features` can use it."
    )
