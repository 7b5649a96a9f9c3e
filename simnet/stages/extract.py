"""Encode a data set's images, or a plain folder of them, into a feature file."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.datasets import DataSource, Example
from data_tools.datasets.findings import Findings, describe
from data_tools.datasets.folders import find_annotation_files
from data_tools.datasets.image_files import unique_names
from data_tools.datasets.loading import CASES_SHOWN, read_examples
from data_tools.errors import InputError
from data_tools.features.files import FeatureFile, Features, write_features
from data_tools.io.images import find_images
from data_tools.io.progress import warn
from data_tools.io.storage import check_output, remove_partials
from simnet import runtime
from simnet.config.features import ExtractConfig, FeatureConfig
from simnet.encoders.features import load_features

_USUAL_GRID = 7
_IDENTITY = ("names", "encoder", "weights", "approximate", "products")


def run(config: ExtractConfig) -> dict[str, Any]:
    out = Path(config.out).expanduser()
    if out.suffix != ".npz" or out.is_dir():
        raise InputError(f"--out {out} must name a file that ends in .npz, such as features.npz.")
    earlier = _earlier_file(out)
    source = config.source
    examples = _examples(source)
    grid = config.grid or (_USUAL_GRID if config.regions else 0)
    features = load_features(
        examples,
        FeatureConfig(config.encoder, config.encoder_weights, skip_damaged=config.skip_damaged),
        default_encoder="vgg16-multilayer" if source.data or source.images else "resnet50",
        precision=runtime.start(config.runtime),
        grid=grid,
        fast=config.fast,
    )
    if grid and features.regions is None:
        raise InputError(f"{features.encoder} gives no regions. Leave --regions and --grid out.")
    if not features.names:
        raise InputError(f"No image could be read, so {out} was not written. Check the images.")
    if not (earlier and _holds(earlier, features)):
        _earlier_file(out)  # encoding may have taken hours
        remove_partials([out.resolve()])
        write_features(out.resolve(), features)
    return {
        "out": str(config.out),
        "images": len(features.names),
        "width": features.values.shape[1],
        "encoder": features.encoder,
        "weights": features.weights,
        "approximate": config.fast,
        "regions": None if features.regions is None else list(features.regions.shape[1:]),
    }


def _earlier_file(out: Path) -> FeatureFile | None:
    """SimNet's own feature file at `out`, which may be replaced. Any other file is refused."""
    with suppress(InputError):
        file = FeatureFile(out)
        if file.is_simnets:
            return file
    check_output(out, "--out")
    return None


def _examples(source: DataSource) -> tuple[Example, ...]:
    """The images that have captions, or all of a folder's if none has."""
    if source.images and not source.data:
        return uncaptioned(Path(source.images).expanduser())
    data = Path(source.data or "").expanduser()
    if source.images or not source.data or not data.is_dir():
        return _checked(*_captioned(source))
    try:
        find_annotation_files(data, Findings())
    except InputError:
        return uncaptioned(data)
    try:
        examples, findings = _captioned(replace(source, data=data))
        if not examples:
            _checked(examples, findings)
    except InputError as error:  # Folders of photographs often hold a stray text file.
        examples = uncaptioned(data)
        warn(f"{data} is taken as a plain folder of images, since no captions were read. {error}")
        return examples
    return _checked(examples, findings)


def _captioned(source: DataSource) -> tuple[tuple[Example, ...], Findings]:
    findings = Findings()
    return read_examples(source, findings, need_images=True), findings


def _checked(examples: tuple[Example, ...], findings: Findings) -> tuple[Example, ...]:
    if findings.errors:
        raise InputError("\n".join(describe(findings.errors, CASES_SHOWN)))
    for problem in describe(findings.warnings, CASES_SHOWN):
        warn(problem)
    return examples


def uncaptioned(folder: Path) -> tuple[Example, ...]:
    """Named as a data set would name them, so that the file fits captions written later."""
    paths = {path.as_posix(): path for path in find_images([folder])}
    by_name = {name: paths[written] for written, name in unique_names(paths).items()}
    return tuple(Example(name, name, by_name[name], "train", ()) for name in sorted(by_name))


def _holds(file: FeatureFile, features: Features) -> bool:
    if any(getattr(file, key) != getattr(features, key) for key in _IDENTITY):
        return False
    try:
        held = file.read(regions=True)
    except InputError:
        return False
    ours, theirs = (getattr(each.regions, "checksums", []) for each in (features, held))
    return np.array_equal(held.values, features.values) and np.array_equal(ours, theirs)
