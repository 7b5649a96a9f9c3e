"""The features that a saved model expects: from its own encoder, or from a file that fits it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from data_tools.datasets import Example
from data_tools.errors import InputError
from data_tools.features.cache import digest_files
from data_tools.features.files import FeatureFile, Features
from data_tools.features.regions import ImageFeatures, RegionStore
from data_tools.io.progress import progress_bar
from simnet.config.features import FeatureConfig
from simnet.encoders.catalog import TRAINED
from simnet.encoders.features import check_mean_is_vector, load_features, read_supplied
from simnet.encoders.vit_configs import find_encoder, is_known, plain_name
from simnet.encoders.weights import Checkpoint, read_checkpoint
from simnet.parts.model import EncoderRecord, Model
from simnet.runtime import Precision
from simnet.saved.model_files import WEIGHTS_FILE

if TYPE_CHECKING:
    from simnet.encoders.loading import Encoder


def features_for(
    model: Model,
    examples: Sequence[Example],
    config: FeatureConfig,
    precision: Precision,
    grid: int | None = None,
) -> Features:
    """`grid` is the model's own, unless it has no decoder yet."""
    if model.region_encoder:
        of_vectors, of_regions = model.by_encoder
        features = features_for(of_vectors, examples, config, precision, grid=0)
        return with_regions_from(features, examples, partial(features_for, of_regions), precision)
    own, grid = model.encoder, model.grid if grid is None else grid
    if config.encoder and config.encoder not in (own.name, plain_name(own.name or "")):
        spec = find_encoder(config.encoder, config.encoder_weights)
        named = EncoderRecord(spec.name, None, spec.feature_width)
        check_features(model, named, "--encoder")
    if config.features:
        file = FeatureFile(config.features.expanduser())
        if model.encoder_weights:
            raise InputError(
                f"The model in {model.folder} has an encoder of its own, which didn't make "
                f"{config.features}. Leave --features out."
            )
        check_features(
            model, EncoderRecord(file.encoder, file.weights, file.width), config.features
        )
        check_regions(model, file.region_shape, config.features)
        if not file.has_vectors and is_known(own.name):
            check_mean_is_vector(find_encoder(str(own.name), config.encoder_weights), file.path)
        if config.encoder_weights and own.name and config.encoder_weights.expanduser().exists():
            checkpoint_for(model, config.encoder_weights)  # refuses weights that aren't the model's
        features = read_supplied(file, examples, bool(grid))
        return replace(
            features,
            encoder=own.name or file.encoder or config.encoder,
            weights=own.weights or file.weights,
        )
    if model.encoder_weights:
        return encode_examples(
            checkpoint_for(model, config.encoder_weights).load(precision), examples, grid
        )

    name = _encoder_name(model, config.encoder)
    if config.encoder_weights or own.weights or model.regions:  # refused before hours of encoding
        name = _checked(model, read_checkpoint(name, config.encoder_weights, own.weights)).spec.name
    config = replace(config, encoder=name)
    return load_features(examples, config, default_encoder=name, precision=precision, grid=grid)


def with_regions_from(
    features: Features,
    examples: Sequence[Example],
    encode: Callable[[Sequence[Example], FeatureConfig, Precision], Features],
    precision: Precision,
) -> Features:
    """One encoder's vectors beside another's regions, for the images that have the former."""
    kept = set(features.names)
    other = encode([each for each in examples if each.name in kept], FeatureConfig(), precision)
    return replace(features, regions=other.regions)


def checkpoint_for(model: Model, weights: Path | None) -> Checkpoint:
    name = _encoder_name(model)
    if trained := model.encoder_weights:
        return Checkpoint(
            find_encoder(name, weights), model.folder / WEIGHTS_FILE, trained, TRAINED
        )
    return _checked(model, read_checkpoint(name, weights, model.encoder.weights)).at_grid(
        model.grid
    )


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


def rows_of(features: Features, rows: Sequence[int]) -> Features:
    """Only these images, which are in order."""
    if len(rows) == len(features.names):
        return features
    regions = features.regions
    if isinstance(regions, RegionStore):
        regions = RegionStore([regions.rows[n] for n in rows], regions.shape[1:], regions.stored)
    elif regions is not None:
        regions = regions[rows]
    digests = features.digests and [features.digests[n] for n in rows]
    names, values = tuple(features.names[n] for n in rows), features.values[rows]
    return replace(features, names=names, values=values, digests=digests, regions=regions)


def checked_rows(model: Model, features: np.ndarray) -> np.ndarray:
    features = np.asarray(features, np.float32)
    if features.shape[1:] != (model.encoder.width,):
        raise InputError(
            f"The model in {model.folder} takes rows from {model.encoder}, "
            f"not an array of shape {features.shape}."
        )
    if not np.isfinite(features).all():
        raise InputError("The features hold NaN or infinity.")
    return features


def checked_images(model: Model, features: np.ndarray, regions: np.ndarray | None) -> ImageFeatures:
    """As in a feature file, `features` may hold the regions, whose mean is then the vector."""
    if np.ndim(features) == 3 and regions is None:
        features, regions = np.asarray(features, np.float32).mean(axis=1), features
    vectors = checked_rows(model, features)
    if not model.regions:
        return ImageFeatures(vectors)
    check_regions(model, None if regions is None else np.shape(regions)[1:], "the array `regions`")
    regions = np.asarray(regions, np.float32)
    if len(regions) != len(vectors) or not np.isfinite(regions).all():
        raise InputError("The regions must be finite, with a row for each row of features.")
    return ImageFeatures(vectors, regions)


def check_regions(model: Model, shape: Sequence[int] | None, source: object) -> None:
    if (own := model.regions) and tuple(shape or ()) != (own.count, own.width):
        found = " x ".join(map(str, shape or ())) or "none"
        raise InputError(
            f"The model in {model.folder} attends to {own}, but {source} gives {found}. "
            f"`simnet extract --regions --grid {model.grid}` writes an encoder's."
        )


def check_features(model: Model, found: EncoderRecord, source: object) -> None:
    if not model.encoder.fits(found):
        raise InputError(
            f"The model in {model.folder} was trained on {model.encoder}, but "
            f"{source} gives {found}. Use the model's own encoder and weights."
        )


def _checked(model: Model, checkpoint: Checkpoint) -> Checkpoint:
    spec = checkpoint.spec
    found = EncoderRecord(spec.name, checkpoint.fingerprint, spec.feature_width)
    check_features(model, found, checkpoint.path)
    grid = min(model.grid, spec.finest_grid)
    check_regions(model, (grid**2, spec.region_width) if grid else None, spec.name)
    return checkpoint


def _encoder_name(model: Model, typed: str | None = None) -> str:
    """A hub id that is typed without a revision means the model's own."""
    if typed and typed != plain_name(model.encoder.name or ""):
        return typed
    if is_known(name := str(model.encoder.name)):
        return name
    raise InputError(
        f"The model in {model.folder} was trained on features from {model.encoder}, "
        "so it can't read images. If a plug-in registers that encoder, name its file with "
        "--plugin. Otherwise only `simnet evaluate --features` and `caption_features` can use it."
    )
