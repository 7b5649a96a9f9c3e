"""Features for a data set's images: from a supplied file, from the cache, or from an encoder.

JAX is imported only when an image has to be encoded.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float32

from data_tools.datasets import Example
from data_tools.errors import InputError
from data_tools.features.cache import cached_features, digest_files, saving_rows
from data_tools.features.files import FeatureFile, Features
from data_tools.features.regions import ImageFeatures, RegionStore, StoredRow
from data_tools.io.progress import progress_bar, say, warn
from data_tools.io.storage import cache_dir
from simnet.config.features import FeatureConfig
from simnet.encoders.catalog import ENCODERS, EncoderSpec
from simnet.encoders.hub import is_hub_name
from simnet.encoders.vit_configs import (
    canonical_name,
    find_encoder,
    is_known,
    is_vit_name,
    plain_name,
)
from simnet.encoders.weights import Checkpoint, read_checkpoint
from simnet.hosts import has_peers, own_share, wait_for_all
from simnet.runtime import Precision

# Raise it when the same file and weights give other features, as after a change to the resizing.
_CACHE_VERSION = 1


def load_features(
    examples: Sequence[Example],
    config: FeatureConfig,
    *,
    default_encoder: str,
    precision: Precision = "float32",
    grid: int = 0,
    fast: bool = False,
) -> Features:
    """A row for each example in order, less the damaged training images that `config` skips.

    With a `grid` come regions, if there are any: a file's own, or that many on a side.
    """
    if config.features:
        return _supplied(Path(config.features).expanduser(), examples, config, bool(grid))

    checkpoint = read_checkpoint(config.encoder or default_encoder, config.encoder_weights)
    spec = (checkpoint := checkpoint.at_grid(grid)).spec
    grid = grid if spec.region_grid else 0
    check_grid(spec, grid)
    digests = digest_files([_image_path(example) for example in examples])
    waiting = defaultdict(list)  # the places of each image that has no vector yet
    for place, digest in enumerate(digests):
        waiting[digest].append(place)
    copies = {digest: [examples[place] for place in each] for digest, each in waiting.items()}
    encode = partial(
        _encode, checkpoint, precision, copies, config.skip_damaged, grid=grid, fast=fast
    )

    folder = cache_folder("features", checkpoint, precision, fast)
    region_folder = cache_folder(f"grid-{grid}", checkpoint, precision, fast)
    _encode_own_share(region_folder if grid else folder, digests, encode)
    stored = _stored_regions(region_folder, digests, encode) if grid else {}
    values = np.empty((len(examples), spec.feature_width), np.float32)
    for found in cached_features(folder, stored if grid else digests):
        for digest, row in zip(found.names, found.values, strict=True):
            values[waiting.pop(digest)] = row
    if grid:  # the vectors came with the regions, and decoders without attention can now use them
        with saving_rows(folder, len(digests)) as save:
            for digest in [digest for digest in waiting if digest in stored]:
                save(digest, ImageFeatures(stored[digest].vector))
                values[waiting.pop(digest)] = stored[digest].vector
    elif waiting:
        with closing(encode(list(waiting), folder)) as rows:
            for digest, encoded in rows:
                values[waiting.pop(digest)] = encoded.vectors

    kept = [place for place, digest in enumerate(digests) if digest not in waiting]
    if waiting:  # these were skipped as damaged
        for new_place, place in enumerate(kept):  # in place, since a copy could be gigabytes
            values[new_place] = values[place]
    names = tuple(examples[place].name for place in kept)
    digests = [digests[place] for place in kept]
    regions = _store(stored, digests, (grid**2, spec.region_width)) if grid else None
    origin = spec.name, checkpoint.fingerprint, digests
    products = _fast_products(spec, precision) if fast else None
    return Features(names, values[: len(kept)], *origin, regions, fast, products)


def load_regions(
    image_paths: Sequence[Path],
    config: FeatureConfig,
    *,
    default_encoder: str,
    precision: Precision = "float32",
) -> Features:
    """For questions: each image's finest regions, and their mean. A damaged image is an error."""
    if config.features:
        raise InputError(
            f"Models of questions encode their own images. Leave --features {config.features} out."
        )
    checkpoint = read_checkpoint(config.encoder or default_encoder, config.encoder_weights)
    spec = checkpoint.spec
    if not spec.region_grid:
        raise InputError(f"{spec.name} gives no regions. Choose a built-in --encoder, or a ViT.")
    digests = digest_files(image_paths)
    copies = {
        digest: [Example(path.name, path.name, path, "train", ())]
        for digest, path in zip(digests, image_paths, strict=True)
    }
    encode = partial(_encode, checkpoint, precision, copies, None, regions=True)
    folder = cache_folder("regions", checkpoint, precision)
    _encode_own_share(folder, digests, encode)
    stored = _stored_regions(folder, digests, encode)
    means = np.stack([stored[digest].vector for digest in digests])
    regions = _store(stored, digests, spec.shape_for(regions=True))
    names = tuple(path.name for path in image_paths)
    return Features(names, means, spec.name, checkpoint.fingerprint, digests, regions)


def check_grid(spec: EncoderSpec, grid: int) -> None:
    if grid > spec.finest_grid:
        side = spec.finest_grid
        raise InputError(
            f"{spec.name} gives {side} x {side} regions, so --grid can't be {grid}. "
            f"Set --grid {side} or lower."
        )


def check_mean_is_vector(spec: EncoderSpec, path: Path) -> None:
    if spec.vit or spec.feature_width != spec.region_width:
        raise InputError(
            f"{path} holds only regions, and the vector of {spec.name} is not their mean. "
            "Save the vectors as `features`, and the regions as `regions`."
        )


class _Stored(NamedTuple):
    vector: Float32[np.ndarray, " width"]
    regions: StoredRow


def _encode_own_share(
    folder: Path, digests: Sequence[str], encode: Callable[[list[str], Path], Iterator[object]]
) -> None:
    """Each process encodes its share into the cache, and waits for the others."""
    if has_peers():
        own = own_share(list(dict.fromkeys(digests)))
        known = {digest for found in cached_features(folder, own) for digest in found.names}
        if missing := [digest for digest in own if digest not in known]:
            deque(encode(missing, folder), maxlen=0)
        wait_for_all()


def _stored_regions(
    folder: Path, digests: Sequence[str], encode: Callable[[list[str], Path], Iterator[object]]
) -> dict[str, _Stored]:
    """Find the images in the cache, after encoding those that it lacks."""

    def find(wanted: Sequence[str]) -> dict[str, _Stored]:
        return {
            digest: _Stored(vector, row)
            for found in cached_features(folder, wanted)
            if isinstance(found.regions, RegionStore)
            for digest, vector, row in zip(
                found.names, found.values, found.regions.rows, strict=True
            )
        }

    stored = find(digests)
    if missing := [digest for digest in dict.fromkeys(digests) if digest not in stored]:
        deque(encode(missing, folder), maxlen=0)
        stored |= find(missing)
    return stored


def _store(stored: dict[str, _Stored], digests: Sequence[str], shape: Sequence[int]) -> RegionStore:
    return RegionStore([stored[digest].regions for digest in digests], shape, np.dtype("f2"))


def cache_folder(
    kind: str, checkpoint: Checkpoint, precision: Precision, fast: bool = False
) -> Path:
    name = checkpoint.spec.name
    arithmetic = arithmetic_name(precision) if checkpoint.spec.vit else precision
    maker = f"{'vit' if is_vit_name(name) else name}-{checkpoint.content}-{arithmetic}"
    if checkpoint.spec.scales_to_grid:
        maker += f"-{checkpoint.spec.image_size}"
    if fast:
        maker += f"-fast-{_fast_products(checkpoint.spec, precision)}"
    maker += ENCODERS.code.get(name, "")  # a plug-in may have been edited
    return cache_dir() / kind / f"{maker}-v{_CACHE_VERSION}"


def _fast_products(spec: EncoderSpec, precision: Precision) -> str:
    from simnet.encoders.onnx.encoder import onnx_bits

    bits = onnx_bits(spec, precision, fast=True)
    return f"int{bits}" if bits else precision


def arithmetic_name(precision: Precision) -> str:
    """For a Transformer's cache folder. In bfloat16, each kind of device rounds in its own way.

    An accelerator must not read plain "bfloat16", where SimNet 0.1 left it inexact features.
    """
    if precision == "float32":
        return precision
    import jax

    backend = jax.default_backend()
    return precision if backend == "cpu" else f"{precision}-{backend}"


def _supplied(
    path: Path, examples: Sequence[Example], config: FeatureConfig, regions: bool
) -> Features:
    file, named = FeatureFile(path), config.encoder and canonical_name(config.encoder)
    remedy = "Leave the flag out, or extract features with it."
    if named and not is_vit_name(named):
        find_encoder(named)
    if named and file.encoder and not _may_be_same(named, file.encoder):
        raise InputError(
            f"{path} holds features of {file.encoder}, but --encoder is {named}. {remedy}"
        )
    encoder, weights = file.encoder or named, file.weights
    # A file that names its ViT is believed, since the hub may be out of reach.
    if encoder and (encoder in ENCODERS or not file.encoder):
        spec = find_encoder(encoder, config.encoder_weights)
        if file.width != spec.feature_width:
            raise InputError(
                f"{path} holds features that are {file.width:,} wide, but those of --encoder "
                f"{encoder} are {spec.feature_width:,} wide. {remedy}"
            )
        if not file.has_vectors:
            check_mean_is_vector(spec, path)
        encoder = spec.name
    if encoder and is_known(encoder) and config.encoder_weights:
        weights = read_checkpoint(encoder, config.encoder_weights, file.weights).fingerprint
        if file.weights not in (None, weights):
            raise InputError(
                f"{path} was made with the weights {file.weights}, but --encoder-weights "
                f"{config.encoder_weights} holds {weights}. {remedy}"
            )
    return replace(read_supplied(file, examples, regions), encoder=encoder, weights=weights)


def _may_be_same(named: str, recorded: str) -> bool:
    if named == recorded or plain_name(named) != plain_name(recorded):
        return named == recorded
    both_have_revisions = is_hub_name(named) and "@" in named and "@" in recorded
    return not both_have_revisions or find_encoder(named).name == recorded


def read_supplied(file: FeatureFile, examples: Sequence[Example], regions: bool) -> Features:
    if file.approximate:
        warn(f"{file.path} holds approximate features, from extract --fast")
    return file.read([example.name for example in examples], regions, mapped=has_peers())


def _encode(
    checkpoint: Checkpoint,
    precision: Precision,
    copies: dict[str, list[Example]],
    skip_damaged: bool | None,
    digests: list[str],
    folder: Path,
    regions: bool = False,
    grid: int = 0,
    fast: bool = False,
) -> Generator[tuple[str, ImageFeatures], None, None]:
    """Encode each distinct file once, into the cache. `copies` has each digest's examples.

    `skip_damaged` is None for a command that has no such flag.
    """
    from simnet.encoders.streaming import encode_each

    encoder = checkpoint.load(precision, fast, 0 if regions else len(copies))
    paths = [_image_path(copies[digest][0]) for digest in digests]
    noun = "image" if len(paths) == 1 else "images"
    say(f"Encoding {len(paths):,} {noun} with {encoder.spec.name}")
    # Always in full batches, so that an image's bytes don't depend on how many others were cached.
    outcomes = encode_each(
        encoder, paths, regions=regions, grid=grid, batch_size=encoder.batch_size
    )
    with (
        saving_rows(folder, encoder.batch_size) as save,
        closing(outcomes),
        progress_bar("Encoding images", len(paths)) as advance,
    ):
        for digest, outcome in zip(digests, outcomes, strict=True):
            advance(1)
            if not isinstance(outcome, InputError):
                save(digest, outcome)
                yield digest, outcome
            elif skip_damaged is None:
                raise outcome
            elif scored := [example for example in copies[digest] if example.split != "train"]:
                raise InputError(
                    f"{outcome} {scored[0].name} is in the {scored[0].split} split, which is "
                    "only ever scored whole. What was encoded is kept."
                )
            elif skip_damaged:
                warn(f"{outcome} Skipped: {', '.join(example.name for example in copies[digest])}")
            else:
                raise InputError(
                    f"{outcome} To train without it, add --skip-damaged. What was encoded is kept."
                )


def _image_path(example: Example) -> Path:
    if example.path is None:
        raise InputError(
            f"{example.name} has no image file. Name the images' folder with --images, or supply "
            "--features."
        )
    return example.path
