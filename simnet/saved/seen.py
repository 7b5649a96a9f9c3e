"""Leaving out the images that a model was trained on, since scores on them say nothing."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from jaxtyping import Bool

from data_tools.datasets import DataSource, Example, load_dataset
from data_tools.datasets.identity import TrainingKeys, keys_to_record
from data_tools.errors import InputError
from data_tools.io.progress import say, warn
from data_tools.io.storage import fingerprint
from simnet.config.settings import with_settings
from simnet.parts.model import Model
from simnet.saved.recorded import recorded_data
from simnet.saved.runs import read_run


def training_keys(model: Model) -> TrainingKeys | None:
    """If the model doesn't record them, its data may still be as it was."""
    if model.trained_on is not None:
        return model.trained_on
    if model.shape.is_pretrained:
        warn(f"{model.shape.decoder} may have been trained on the images that are scored here")
        return None
    with suppress(InputError):
        settings, recorded = recorded_data(model.folder, {}), read_run(model.folder)["inputs"]
        source = with_settings(DataSource(), settings)
        dataset = load_dataset(source, need_images="features" not in settings)
        examples = dataset.split("train") + dataset.split("val")
        words = [list(map(model.text.tokenize, example.captions)) for example in examples]
        if data_fingerprint(examples, words) == recorded.get("data"):
            return TrainingKeys(keys_to_record(dataset.split("train")))
    warn(
        f"{model.folder} doesn't record its training images, and they can't be found again. "
        "Make sure that it wasn't trained on the images that are scored here."
    )
    return None


def leave_out_seen(
    is_seen: Bool[np.ndarray, " images"], names: Sequence[str], model: object, split: str
) -> list[int]:
    """The places of the other images. It is an error if there are none."""
    if is_seen.all():
        raise InputError(
            f"{model} was trained on all {len(names):,} of these {split} images, so a score on "
            "them would say nothing. Use images that it has not seen."
        )
    if count := int(is_seen.sum()):
        say(
            f"{model} was trained on {count:,} of the {len(names):,} {split} images, such as "
            f"{names[int(is_seen.argmax())]}. They are left out."
        )
    return np.flatnonzero(~is_seen).tolist()


def data_fingerprint(examples: Sequence[Example], words: Sequence[Any]) -> str:
    return fingerprint(*((e.name, e.split, w) for e, w in zip(examples, words, strict=True)))
