"""Features for a data set's images: from a supplied file, from the cache, or from an encoder.

JAX is imported only when an image has to be encoded.
"""

from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float16, Float32

from data_tools.datasets import Example
from data_tools.errors import InputError
from data_tools.features.cache import FeatureRow, cached_rows, digest_files, saving_rows
from data_tools.features.files import FeatureFile, Features
from data_tools.features.regions import mapped_regions
from data_tools.io.progress import progress_bar, say, warn
from data_tools.io.storage import cache_dir, fingerprint
from simnet.config.commands import FeatureConfig
from simnet.encoders.catalog import ENCODERS
from simnet.encoders.weights import Checkpoint, read_checkpoint
from simnet.runtime import Precision

if TYPE_CHECKING:
    from simnet.encoders.loading import Encoder

# Raise it when the same file and weights give other features, as after a change to the resizing.
_CACHE_VERSION = 1


@dataclass(frozen=True)
class RegionFeatures:
    values: Float16[np.ndarray, "images regions width"]
    """Mapped from disk, and read-only."""
    encoder: str
    weights: str


def load_features(
    examples: Sequence[Example],
    config: FeatureConfig,
    *,
    default_encoder: str,
    precision: Precision = "float32",
) -> Features:
    """A row for each example in order, less the damaged training images that `config` skips."""
    if config.features:
        return _supplied(Path(config.features).expanduser(), examples, config)

    checkpoint = read_checkpoint(config.encoder or default_encoder, config.encoder_weights)
    digests = digest_files([_image_path(example) for example in examples])
    places = defaultdict(list)
    for place, digest in enumerate(digests):
        places[digest].append(place)

    folder = _cache_folder("features", checkpoint, precision)
    values = np.empty((len(examples), checkpoint.spec.feature_width), np.float32)
    for digest, row in cached_rows(folder, digests):
        values[places.pop(digest)] = row
    if places:
        copies = {digest: [examples[place] for place in each] for digest, each in places.items()}
        encoder = checkpoint.load(precision)
        with (
            saving_rows(folder, encoder.batch_size) as save,
            closing(_encode(encoder, copies, config.skip_damaged)) as rows,
        ):
            for digest, row in rows:
                save(digest, row)
                values[places.pop(digest)] = row

    kept = [place for place, digest in enumerate(digests) if digest not in places]
    if places:
        for new_place, place in enumerate(kept):  # in place, since a copy could be gigabytes
            values[new_place] = values[place]
    names = tuple(examples[place].name for place in kept)
    origin = checkpoint.spec.name, checkpoint.fingerprint, [digests[place] for place in kept]
    return Features(names, values[: len(kept)], *origin)


def load_regions(
    image_paths: Sequence[Path],
    config: FeatureConfig,
    *,
    default_encoder: str,
    precision: Precision = "float32",
) -> RegionFeatures:
    """The last spatial map or the patch tokens of each image in order. None is ever skipped."""
    if config.features:
        raise InputError(
            f"--features {config.features} has one vector for an image, and attention needs its "
            "regions. Leave the flag out, so that the images are encoded."
        )
    checkpoint = read_checkpoint(config.encoder or default_encoder, config.encoder_weights)
    if not checkpoint.spec.region_grid:
        raise InputError(f"{checkpoint.spec.name} gives no regions. Choose a built-in --encoder.")

    def regions_from(start: int) -> Iterator[Float32[np.ndarray, "regions width"]]:
        from simnet.encoders.streaming import encode_each

        encoder = checkpoint.load(precision)
        overlap = start % encoder.batch_size  # keeps the batches of an unbroken run
        paths = image_paths[start - overlap :]
        outcomes = encode_each(encoder, paths, regions=True, batch_size=encoder.batch_size)
        for outcome in islice(outcomes, overlap, None):
            if isinstance(outcome, InputError):
                raise outcome
            yield outcome

    name = f"{fingerprint(digest_files(image_paths))}.npy"
    shape = (len(image_paths), *checkpoint.spec.shape_for(regions=True))
    path = _cache_folder("regions", checkpoint, precision) / name
    values = mapped_regions(path, shape, regions_from)
    return RegionFeatures(values, checkpoint.spec.name, checkpoint.fingerprint)


def _supplied(path: Path, examples: Sequence[Example], config: FeatureConfig) -> Features:
    file = FeatureFile(path)
    remedy = "Leave the flag out, or extract features with it."
    if config.encoder and file.encoder not in (None, ENCODERS[config.encoder].name):
        raise InputError(
            f"{path} holds features of {file.encoder}, but --encoder is {config.encoder}. {remedy}"
        )
    encoder, weights = file.encoder or config.encoder, file.weights
    if encoder and encoder in ENCODERS:
        spec = ENCODERS[encoder]
        if file.width != spec.feature_width:
            raise InputError(
                f"{path} holds features that are {file.width:,} wide, but those of --encoder "
                f"{encoder} are {spec.feature_width:,} wide. {remedy}"
            )
        if config.encoder_weights:
            weights = read_checkpoint(spec.name, config.encoder_weights).fingerprint
            if file.weights not in (None, weights):
                raise InputError(
                    f"{path} was made with the weights {file.weights}, but --encoder-weights "
                    f"{config.encoder_weights} holds {weights}. {remedy}"
                )
    features = file.read([example.name for example in examples])
    return Features(features.names, features.values, encoder, weights)


def _encode(
    encoder: "Encoder", copies: dict[str, list[Example]], skip_damaged: bool
) -> Generator[tuple[str, FeatureRow], None, None]:
    """Encode each distinct file once. `copies` has the examples that share each digest."""
    from simnet.encoders.streaming import encode_each

    paths = [_image_path(examples[0]) for examples in copies.values()]
    say(f"Encoding {len(paths):,} image{'s' * (len(paths) > 1)} with {encoder.spec.name}")
    # Always in full batches, so that an image's bytes don't depend on how many others were cached.
    outcomes = encode_each(encoder, paths, batch_size=encoder.batch_size)
    with closing(outcomes), progress_bar("Encoding images", len(paths)) as advance:
        for (digest, examples), outcome in zip(copies.items(), outcomes, strict=True):
            advance(1)
            if not isinstance(outcome, InputError):
                yield digest, outcome
            elif scored := [example for example in examples if example.split != "train"]:
                raise InputError(
                    f"{outcome} {scored[0].name} is in the {scored[0].split} split, which is "
                    "only ever scored whole. What was encoded is kept."
                )
            elif skip_damaged:
                warn(f"{outcome} Skipped: {', '.join(example.name for example in examples)}")
            else:
                raise InputError(
                    f"{outcome} To train without it, add --skip-damaged. What was encoded is kept."
                )


def _cache_folder(kind: str, checkpoint: Checkpoint, precision: Precision) -> Path:
    maker = f"{checkpoint.spec.name}-{checkpoint.fingerprint}-{precision}"
    maker += ENCODERS.code.get(checkpoint.spec.name, "")  # a plug-in may have been edited
    return cache_dir() / kind / f"{maker}-v{_CACHE_VERSION}"


def _image_path(example: Example) -> Path:
    if example.path is None:
        raise InputError(
            f"{example.name} has no image file. Name the images' folder with --images, or supply "
            "--features."
        )
    return example.path
