"""What a saved run passes on: its settings, its data, and the images that it was trained on."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.datasets import DataSource, Example, load_dataset
from data_tools.datasets.identity import Keys, image_keys, keys_to_record, warn_if_seen
from data_tools.errors import InputError
from data_tools.features.files import Features
from data_tools.io.progress import warn
from data_tools.io.storage import fingerprint
from simnet.config.commands import PRETRAIN_OUT, FinetuneConfig
from simnet.config.files import FIRST_SHIPPED, PRESET_NAMES, SHIPPED, read_preset
from simnet.config.layering import Command, given_settings, layer
from simnet.config.settings import Settings, checked, hints_of, settings_of, with_settings
from simnet.encoders.vit_configs import is_known
from simnet.saved.decoders import CAPTIONER, PRETRAINED, DecoderDescription, SavedDecoder
from simnet.saved.models import DESCRIPTION_FILE, locate, read_description
from simnet.saved.runs import RUN_FILE, read_run, recorded_settings

_DATA_SETTINGS = (*hints_of(DataSource), "features", "encoder_weights", "skip_damaged", "text")


def configure(kind: type[Command], typed: Mapping[str, Any], version: int | None = None) -> Command:
    """A command's config. Flags left out mean what they meant for a run that is in --out."""
    given = given_settings(kind, typed)
    if (out := given.get("out", getattr(kind, "out", None))) and any(out.glob("*.safetensors")):
        with suppress(InputError):  # the stage says what is wrong with the folder
            version = version or read_run(out)["format_version"]
    if kind is not FinetuneConfig:
        return layer(kind, given, version=version)
    return layer(kind, given, partial(_inherited, given, version), version)


def recorded_data(folder: Path, given: Mapping[str, Any]) -> Settings:
    """A run's settings for data and features, less those that the `given` ones outdate."""
    if recorded := recorded_settings(folder):
        recorded = {"literal": read_run(folder)["format_version"] == 1} | recorded
    try:
        found = {name: recorded[name] for name in _DATA_SETTINGS if recorded.get(name) is not None}
        found = checked(FinetuneConfig, found)
    except InputError as error:
        raise InputError(f"{folder / RUN_FILE} is damaged: {error}") from error
    data, own = given.get("data"), found.get("data")
    if data and not (own and data.expanduser().resolve() == own.resolve()):
        # It may be a copy, in which another seed would put training images among the test ones.
        found = {name: found[name] for name in ("encoder_weights", "split_seed") if name in found}
    if given.get("images") or given.get("train_encoder"):
        found.pop("features", None)
    return found


def recorded_weights(folder: Path) -> Path | None:
    """The local file with the encoder's weights that a run was given, if it is still there."""
    path = recorded_data(folder, {}).get("encoder_weights")
    return path if path and path.exists() else None


def training_images(saved: SavedDecoder) -> Keys | None:
    """A model of format version 1 has no keys, but its data may still be as it was."""
    if saved.training_images is not None:
        return saved.training_images
    with suppress(InputError):
        settings, text = recorded_data(saved.folder, {}), saved.description.text
        recorded = read_run(saved.folder)["inputs"].get("data")
        source = with_settings(DataSource(), settings)
        dataset = load_dataset(source, need_images="features" not in settings)
        examples = dataset.split("train") + dataset.split("val")
        tokens = [list(map(text.tokenize, example.captions)) for example in examples]
        if data_fingerprint(examples, tokens) == recorded:
            return keys_to_record(dataset.split("train"))
    warn(
        f"{saved.folder} doesn't record its training images, and they can't be found again. "
        "Make sure that it wasn't trained on the images that are scored here."
    )
    return None


def count_seen(
    known: Keys | None, examples: Sequence[Example], features: Features, model: object
) -> int | None:
    """Warn of examples that are among a model's training images. None if that can't be told."""
    if known is None:
        return None
    is_seen = np.isin(image_keys(examples, features), known).sum(axis=1) > 0
    return warn_if_seen(is_seen, [example.name for example in examples], model, examples[0].split)


def data_fingerprint(examples: Sequence[Example], tokens: Sequence[Any]) -> str:
    return fingerprint(*((e.name, e.split, t) for e, t in zip(examples, tokens, strict=True)))


def _inherited(given: Settings, version: int | None, settings: Settings) -> Settings:
    if settings.get("from_scratch") and not settings.get("init"):
        return {}
    init = locate(settings.get("init") or PRETRAIN_OUT)
    if version == 1 and init.resolve() == locate(SHIPPED).resolve():
        init = locate(FIRST_SHIPPED)
    if not settings.get("init") and not (init / DESCRIPTION_FILE).exists():
        raise InputError(
            f"There is no pretrained model in {PRETRAIN_OUT}. Run pretrain first, name its --out "
            "with --init, or add --from-scratch."
        )
    description = DecoderDescription.read(init, PRETRAINED, CAPTIONER)
    found = settings_of(description.model) | settings_of(description.text)
    document = read_description(init, PRETRAINED, CAPTIONER)
    if description.topics:
        found["memory"] = "learned"
        if (preset := document.get("preset")) in PRESET_NAMES and not given.get("preset"):
            found = read_preset(preset, FinetuneConfig) | found | {"preset": preset}
    if document["kind"] == CAPTIONER and not given.get("preset"):
        found |= settings_of(description.decoding)
        if document.get("memory") in ("learned", "cos", "distilled"):
            found["memory"] = document["memory"]  # its search was tuned for one
    if document["kind"] == CAPTIONER and version != 1:
        found |= {"adapt": True, "extend_vocabulary": True}
    found |= (data := recorded_data(init, given))
    if version == 1 and given.get("data") and "data" not in data:
        found.pop("split_seed", None)  # such a run drew other data's splits with seed 0
    found["encoder"] = description.encoder.name if is_known(description.encoder.name) else None
    if recorded := recorded_settings(init):
        found["freeze_embedding"] = bool(recorded.get("freeze_embedding"))
        if document["kind"] == PRETRAINED and "data" not in given:  # both stages of one trial
            found |= checked(FinetuneConfig, {"limit": recorded.get("limit")})
    is_untrained = description.topics and document["kind"] == PRETRAINED
    if is_untrained and isinstance(vectors := recorded.get("word_vectors"), str):
        found["word_vectors"] = Path(vectors)  # no decoder holds them yet
    return found | {"init": init, "from_scratch": False}
