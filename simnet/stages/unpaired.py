"""`--text`: captions without photographs, as examples whose features stand in for an image's."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float32

from data_tools.datasets import Example
from data_tools.datasets.findings import enumerate_cases
from data_tools.datasets.identity import caption_keys
from data_tools.errors import InputError
from data_tools.features.files import FeatureFile, Features
from data_tools.io.progress import say
from data_tools.quadruples.clustering import unit_length
from data_tools.text.groups import read_groups
from simnet.config.commands import RunConfig
from simnet.encoders.catalog import ENCODERS
from simnet.parts.model import CAPTIONER, Model
from simnet.parts.roles import Projection, Vectors
from simnet.retrieval.text_projection import TextProjection, known_means, measure_means, stand_ins
from simnet.runtime import Precision

ENCODER_FOR_TEXT = "siglip"
_PART = "text-projection"
_FEWEST_PHOTOGRAPHS = 20
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.05, 500
_GROUPS_FOR_THE_SHIFT = 256


def read_unpaired(
    config: RunConfig, examples: Sequence[Example], init: Model | None
) -> list[Example]:
    """The lines for training and then, if few photographs are there for it, for validation."""
    _check_usable(config, init)
    lines = [
        replace(line, name=f"{number}: {line.name}" if number > 1 else line.name)
        for number, path in enumerate(dict.fromkeys(config.unpaired.text), 1)
        for line in read_groups(path, config.source.encoding)
    ]
    held_out = [example for example in examples if example.split != "train"]
    lines = _without_repeats(lines, held_out, config)
    if sum(example.split == "val" for example in examples) >= _FEWEST_PHOTOGRAPHS:
        return lines
    if len(lines) < 3:
        raise InputError("--text needs three lines or more, since two are kept for validation.")
    count = min(max(round(_HELD_OUT_SHARE * len(lines)), 2), _MOST_HELD_OUT)
    say(f"{count:,} lines of --text serve for validation. Photographs will score lower.")
    order = np.random.default_rng(config.source.split_seed).permutation(len(lines))
    validation = [replace(lines[n], split="val") for n in np.sort(order[:count])]
    training = [lines[n] for n in np.sort(order[count:])]
    return _without_repeats(training, validation, config) + validation


def encode_unpaired(
    config: RunConfig,
    lines: Sequence[Example],
    photographs: Features,
    training: int,
    init: Model | None,
    precision: Precision,
) -> tuple[Float32[np.ndarray, "lines width"], dict[str, Projection]]:
    """The lines' features, and their projection. The first `training` photographs may be used."""
    from simnet.encoders.text import TextEncoder

    earlier = init.playing(TextProjection)[_PART] if init else None
    means = earlier.arrays["means"] if earlier else known_means(_weights(photographs))
    if means is None and training < _FEWEST_PHOTOGRAPHS:
        raise InputError(
            f"SimNet doesn't know the mean of {photographs.encoder}'s image features. Add --data "
            f"with {_FEWEST_PHOTOGRAPHS} or more training photographs, or use --encoder siglip."
        )
    encoder = TextEncoder(str(photographs.encoder), config.extraction.encoder_weights, precision)
    vectors = embed_groups(encoder.embed, [line.captions for line in lines])
    taught = sum(line.split == "train" for line in lines)
    if means is None:
        means = measure_means(photographs.values[:training], vectors[:taught])
    features = stand_ins(means, vectors)
    if earlier and init and _has_learned(init, lines[:taught]):
        return features, {_PART: earlier}
    return features, {_PART: TextProjection.fit(means, features[:taught], earlier)}


def embed_groups(embed: Callable[[list[str]], Vectors], groups: Sequence[Sequence[str]]) -> Vectors:
    """A group's captions are read as one text, which holds more of the scene than any of them.

    Such texts lie apart from single captions, on which the means are measured, and are moved back.
    """
    vectors = unit_length(embed([" ".join(captions) for captions in groups]))
    if joined := [n for n, captions in enumerate(groups) if len(captions) > 1]:
        sample = joined[:: len(joined) // _GROUPS_FOR_THE_SHIFT + 1]
        single = unit_length(embed([groups[n][0] for n in sample]))
        vectors[joined] += (single - vectors[sample]).mean(axis=0)
    return vectors


def _has_learned(init: Model, lines: Sequence[Example]) -> bool:
    known = init.trained_on and np.isin(caption_keys(lines), init.trained_on.captions).all()
    return init.kind != CAPTIONER or bool(known)


def _check_usable(config: RunConfig, init: Model | None) -> None:
    """All that can be refused is refused here, before any image is encoded."""
    from simnet.encoders.text import check_text_side

    extraction = config.extraction
    name = init.encoder.name if init else extraction.encoder
    if extraction.features:
        name = name or FeatureFile(extraction.features.expanduser()).encoder
        if not name:
            raise InputError(f"--text must know what made {extraction.features}. Add --encoder.")
    check_text_side(name or ENCODER_FOR_TEXT, extraction.encoder_weights)
    if init and _PART not in init.parts:
        raise InputError(
            f"The model in {init.folder} was trained without --text, and can't read it. "
            "Give --text to pretrain too, or start --from-scratch."
        )
    if "AT" in config.model.layout:
        raise InputError("--text has no regions, and an AT layer needs them. Use ST or TF layers.")


def _without_repeats(
    lines: list[Example], held_out: Sequence[Example], config: RunConfig
) -> list[Example]:
    if config.source.keep_copies or not held_out:
        return lines
    known = set(caption_keys(held_out).tolist())
    repeats = [line.name for line in lines if known.intersection(caption_keys([line]).tolist())]
    if len(repeats) == len(lines):
        raise InputError("Every line of --text repeats a val or test caption. Use other text.")
    if repeats:
        say(
            f"{len(repeats):,} of {len(lines):,} lines of --text repeat a val or test caption, "
            f"and are left out: {enumerate_cases(repeats, most=2)}"
        )
    left_out = set(repeats)
    return [line for line in lines if line.name not in left_out]


def _weights(features: Features) -> str | None:
    """A feature file from elsewhere names no weights, so its encoder's usual ones are assumed."""
    name = str(features.encoder)
    return features.weights or (ENCODERS[name].fingerprint if name in ENCODERS else None)
