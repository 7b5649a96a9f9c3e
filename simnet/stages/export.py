"""A copy of a model that is safe to share, with its card."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from data_tools.datasets import Example
from data_tools.datasets.identity import TrainingKeys
from data_tools.datasets.loading import open_dataset
from data_tools.errors import InputError
from data_tools.io.progress import say, warn
from data_tools.io.storage import check_output, undefined_as_null, write_output
from data_tools.metrics import METRICS
from data_tools.text.groups import read_groups
from simnet import runtime
from simnet.config.commands import ExportConfig, FinetuneConfig
from simnet.config.settings import with_settings
from simnet.encoders.catalog import TRAINED
from simnet.encoders.copying import copy_encoder, copy_encoder_settings
from simnet.models.tokenizers import ImageCaptions
from simnet.parts.model import CAPTIONER, ENCODER_BESIDE, PRETRAINED, EncoderRecord, Model
from simnet.parts.roles import FEWEST_IMAGES_TO_SHARE, Projection
from simnet.saved.cards import CARD_FILE, TITLE, card_text
from simnet.saved.features import checkpoint_for
from simnet.saved.model_files import (
    DESCRIPTION_FILE,
    WEIGHTS_FILE,
    locate,
    read_description,
    read_model_files,
    read_record,
    write_model_files,
)
from simnet.saved.models import read_model, write_model
from simnet.saved.recorded import recorded_data, recorded_settings, recorded_weights
from simnet.saved.runs import RUN_FILE, read_run, unfinished_run
from simnet.stages import transformers_export
from simnet.stages.onnx_export import folder as onnx_folder
from simnet.stages.training_data import limited, load_training_data
from simnet.stages.validation import Validator

_OWN_NAMES = {
    "simnet": {CARD_FILE, DESCRIPTION_FILE, WEIGHTS_FILE, Path(ENCODER_BESIDE).name},
    "onnx": {CARD_FILE, *onnx_folder.FILES},
    "transformers": {CARD_FILE, *transformers_export.FILES},
}
_WHAT_IT_HOLDS = (
    "`simnet export` wrote this copy. It holds no caption, no path, no single photograph's or "
    f"sentence's vector, and no phrase that fewer than {FEWEST_IMAGES_TO_SHARE} training images "
    "use, apart from what the shipped model has made public. It does hold its vocabulary."
)
_HASHES = (
    "It also holds 64-bit hashes of its training images, so anyone who already has an image can "
    "tell whether the model was trained on it."
)
_APPROXIMATE = "Its encoder is that of `--fast`, and any scores below are from the exact one."


def run(config: ExportConfig) -> dict[str, Any]:
    folder, out = locate(config.model), config.out.expanduser()
    if config.fast and config.format != "onnx":
        raise InputError("--fast is for --format onnx. Leave it out.")
    _check_out(out, _OWN_NAMES[config.format])
    record = read_run(folder) if (folder / RUN_FILE).exists() else None
    description = read_description(folder)
    if unfinished_run(folder, description.get("finished", True)):
        raise InputError(f"The run in {folder} is unfinished. Repeat its command to finish it.")
    result: dict[str, Any] = {"out": str(out), "before": None, "after": None, "rare_words": None}
    scores = record["result"] if record else {}

    if config.format == "transformers":
        model = read_model(folder, CAPTIONER)
        program = transformers_export.write_for_transformers(model, out)
        scores = scores.get("unhelped", {}) if model.search_helpers(model.search) else scores
        with write_output(out / CARD_FILE, "The card") as file:
            file.write(card_text(folder, record, scores, [], ("transformers", program)))
        return result
    if config.format == "onnx":
        result |= _export_onnx(read_model(folder, CAPTIONER), config, out)
        notes = [_WHAT_IT_HOLDS, *[_APPROXIMATE] * config.fast, onnx_folder.INTERFACE]
        usage = "ONNX", onnx_folder.USAGE
        with write_output(out / CARD_FILE, "The card") as file:
            file.write(card_text(folder, record, result["after"] or {}, notes, usage))
        return undefined_as_null(result)
    if description["kind"] in (PRETRAINED, CAPTIONER):
        model = read_model(folder)
        shared, figures = _with_data(model, shareable(model), config)
        write_model(replace(shared, encoder=_shared_encoder(model.encoder, folder, out)), out)
        result |= figures
        scores = result["after"] or {}
    else:  # a model of questions has no parts
        files = read_model_files(folder)
        own = read_record(folder, files.description, "encoder", EncoderRecord).found_in(folder)
        encoder = asdict(_shared_encoder(own, folder, out))
        write_model_files(
            out, files.description | {"encoder": encoder}, files.arrays, files.trained_on
        )
    with write_output(out / CARD_FILE, "The card") as file:
        file.write(card_text(out, record, scores, [f"{_WHAT_IT_HOLDS} {_HASHES}"]))
    return undefined_as_null(result)


def shareable(model: Model) -> Model:
    """Each part says what may stand in for it. Hashes of single sentences could be guessed."""
    parts = {name: part.shareable(name == model.reads) for name, part in model.parts.items()}
    keys = model.trained_on and TrainingKeys(model.trained_on.images)
    return replace(model.with_parts(**parts), trained_on=keys)


def _export_onnx(model: Model, config: ExportConfig, out: Path) -> dict[str, Any]:
    shared = shareable(model)
    onnx_folder.check_exportable(shared, out)
    checkpoint = checkpoint_for(
        model, config.extraction.encoder_weights or recorded_weights(model.folder)
    )
    if callable(checkpoint.spec.network):
        raise InputError(
            f"The encoder {checkpoint.spec.name} can't be exported to ONNX, since it is a Python "
            "function. Use --format simnet."
        )
    shared, result = _with_data(model, shared, config)
    runtime.start(runtime.RuntimeConfig("float32"))
    onnx_folder.write_for_onnx(shared, checkpoint, config.fast, out)
    return result


def _with_data(model: Model, shared: Model, config: ExportConfig) -> tuple[Model, dict[str, Any]]:
    """The model's copy as its data completes it, and what that data shows about it."""
    if Path(model.shape.decoder).is_absolute():
        raise InputError(
            f"The model needs its base in {model.shape.decoder}, which others don't have. Add "
            "--format transformers, which writes both as one model."
        )
    if config.source.data:
        open_dataset(config.source, need_images=False)  # data that is named must be there
    recorded = recorded_data(model.folder, config.given) | dict(config.given)
    recorded["limit"] = recorded_settings(model.folder).get("limit")
    recipe = with_settings(
        FinetuneConfig(text=model.text), recorded | {"out": config.out.expanduser()}
    )
    result: dict[str, Any] = {}

    if training := _training_examples(recipe, model):
        words = [[model.text.tokenize(text) for text in each.captions] for each in training]
        result["rare_words"] = [] if model.shape.is_pretrained else _rare_words(model, words)
        captions = ImageCaptions([each.captions for each in training], words)
        shared = replace(shared, tokenizer=shared.tokenizer.with_endings(captions))
        if model.kind == CAPTIONER and (recipe.source.data or not recipe.unpaired.text):
            shared, scores = _validated(model, shared, recipe)
            result |= scores
    else:
        warn(
            f"the training data of {model.folder} was not found, so the copy is not scored, and "
            "its rare words are not listed. Name the data with --data."
        )
    return shared, result


def _training_examples(recipe: FinetuneConfig, model: Model) -> list[Example]:
    """Empty if the data that the run recorded is gone."""
    paths = [path for path in (recipe.source.data, *recipe.unpaired.text) if path]
    if not all(path.expanduser().exists() for path in paths):
        return []
    if not paths and not (model.folder / RUN_FILE).exists():
        return []
    examples = []
    if recipe.source.data or not paths:  # a run without any had the built-in scenes
        examples = limited(open_dataset(recipe.source, need_images=False).split("train"), recipe)
    lines = [
        line for path in recipe.unpaired.text for line in read_groups(path, recipe.source.encoding)
    ]
    return examples + limited(lines, recipe)


def _rare_words(model: Model, words: Sequence[Sequence[Sequence[str]]]) -> list[str]:
    """Words that it learned from an earlier model's data are among them."""
    users = Counter(word for image in words for word in {w for caption in image for w in caption})
    tokenizer = model.tokenizer
    known = (word for word in map(tokenizer.spell, range(tokenizer.size)) if tokenizer.id_of(word))
    return sorted(word for word in known if users[word] < FEWEST_IMAGES_TO_SHARE)


def _validated(model: Model, shared: Model, recipe: FinetuneConfig) -> tuple[Model, dict[str, Any]]:
    """The validation scores of both, and the copy with a confidence that is calibrated anew."""
    precision = runtime.start(recipe.runtime)
    recipe = replace(with_settings(recipe, {"text": ()}), model=model.shape, is_recorded=True)
    validator = Validator(recipe, load_training_data(recipe, precision, model), precision)
    say("Scoring the model and its copy on the validation images")
    before, after = validator.validate(model), validator.validate(shared)
    if not model.playing(Projection):  # or the data would lack the text that it also knows
        shared = validator.calibrated(shared, after)
    return shared, {"before": _scores(before.scores.corpus), "after": _scores(after.scores.corpus)}


def _scores(corpus: dict[str, float]) -> dict[str, float | None]:
    return undefined_as_null({name: corpus[name] for name in METRICS})


def _shared_encoder(encoder: EncoderRecord, model: Path, out: Path) -> EncoderRecord:
    """An encoder in a local folder is copied, since its name is a path."""
    if not (encoder.name and Path(encoder.name).is_absolute()):
        return encoder
    copy = copy_encoder_settings if encoder.weights == TRAINED else copy_encoder
    copy(encoder.name, recorded_weights(model), out / ENCODER_BESIDE)
    return replace(encoder, name=ENCODER_BESIDE)


def _check_out(out: Path, own_names: set[str]) -> None:
    """Whatever else lay in the folder would be uploaded with the copy."""
    names: list[str] = []
    with suppress(FileNotFoundError):
        if not out.is_dir() and os.path.lexists(out):
            raise InputError(f"--out {out} is a file. Name a new folder.")
        names = sorted(path.name for path in out.iterdir() if not path.name.startswith("."))
    # A published model has the files of an export for transformers, but not its card.
    is_export = CARD_FILE in names and TITLE.encode() in (out / CARD_FILE).read_bytes()
    if names and not (
        (is_export or DESCRIPTION_FILE in names) and {CARD_FILE} <= set(names) <= own_names
    ):
        raise InputError(
            f"--out {out} holds {names[0]}, and is no earlier export. Name a new folder."
        )
    check_output(out / CARD_FILE, "The card")
