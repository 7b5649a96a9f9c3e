"""`--text`: captions without photographs, as examples whose features stand in for an image's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float32

from data_tools.datasets import Example
from data_tools.datasets.findings import enumerate_cases
from data_tools.errors import InputError
from data_tools.features.files import Features
from data_tools.io.progress import say, warn
from data_tools.io.tensor_files import Tensors
from data_tools.text.groups import find_repeats, read_groups, representative
from simnet.config.commands import RunConfig
from simnet.encoders.catalog import ENCODERS
from simnet.encoders.text import TextEncoder
from simnet.runtime import Precision
from simnet.saved.decoders import CAPTIONER, SavedDecoder
from simnet.saved.models import read_description
from simnet.similarity.bridge import build_bridge, known_means, measure_means, stand_ins

_FEWEST_PHOTOGRAPHS = 20
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.05, 500


def read_unpaired(config: RunConfig, examples: Sequence[Example]) -> list[Example]:
    """The groups for training and then, if few photographs are there for it, for validation."""
    groups = [
        replace(group, name=f"{number}: {group.name}" if number > 1 else group.name)
        for number, path in enumerate(dict.fromkeys(config.unpaired.text), 1)
        for group in read_groups(path, config.source.encoding)
    ]
    for split in ("val", "test"):
        held_out = [example for example in examples if example.split == split]
        if repeats := find_repeats(groups, held_out):
            cases = [f"{image} ({line})" for image, line in repeats.items()]
            warn(
                f"LEAK: --text repeats captions of {len(repeats):,} of the {len(held_out):,} "
                f"{split} images: {enumerate_cases(cases, most=3)}. Take those lines out, or "
                "scores on these images may be too high."
            )
    if sum(example.split == "val" for example in examples) >= _FEWEST_PHOTOGRAPHS:
        return groups
    if len(groups) < 3:
        raise InputError("--text needs three lines or more, since two are kept for validation.")
    count = min(max(round(_HELD_OUT_SHARE * len(groups)), 2), _MOST_HELD_OUT)
    say(f"{count:,} lines of --text serve for validation. Photographs will score lower.")
    order = np.random.default_rng(config.source.split_seed).permutation(len(groups))
    training, validation = np.sort(order[count:]), np.sort(order[:count])
    return [groups[n] for n in training] + [replace(groups[n], split="val") for n in validation]


def encode_unpaired(
    config: RunConfig,
    groups: Sequence[Example],
    photographs: Features,
    training: int,
    init: SavedDecoder | None,
    precision: Precision,
) -> tuple[Float32[np.ndarray, "groups width"], Tensors]:
    """The groups' features, and the bridge. The first `training` photographs may be used."""
    earlier = init.part("bridge") if init else {}
    means = earlier.get("means", known_means(photographs.weights or _usual_weights(photographs)))
    if means is None and training < _FEWEST_PHOTOGRAPHS:
        raise InputError(
            f"SimNet doesn't know the mean of {photographs.encoder}'s image features. Add --data "
            f"with {_FEWEST_PHOTOGRAPHS} or more training photographs, or use --encoder siglip."
        )
    encoder = TextEncoder(str(photographs.encoder), config.extraction.encoder_weights, precision)
    vectors = encoder.embed([representative(group.captions) for group in groups])
    taught = sum(group.split == "train" for group in groups)
    if means is None:
        means = measure_means(photographs.values[:training], vectors[:taught])
    features = stand_ins(means, vectors)
    if init and read_description(init.folder)["kind"] != CAPTIONER:
        return features, earlier  # it was pretrained on this text
    return features, build_bridge(means, features[:taught], earlier)


def _usual_weights(features: Features) -> str | None:
    """A feature file from elsewhere names no weights."""
    return ENCODERS[name].fingerprint if (name := str(features.encoder)) in ENCODERS else None
