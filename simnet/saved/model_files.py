"""Where a model's two files are, and how they are tied together. Reading them needs no JAX."""

import base64
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from data_tools.datasets.identity import TrainingKeys
from data_tools.errors import InputError
from data_tools.io.storage import check_version, fingerprint, remove_partials, write_json
from data_tools.io.tensor_files import Tensors, checksum, read_tensors, write_tensors
from data_tools.io.text_files import read_json
from data_tools.text.vocabulary import SPECIAL_WORDS
from simnet.config.files import SHIPPED, is_hub_id
from simnet.config.settings import checked
from simnet.encoders.catalog import TRAINED
from simnet.encoders.hub import HubError, cached_snapshots, download_model, snapshot, split_name
from simnet.encoders.processors import IMAGE_PROCESSOR_FILE
from simnet.encoders.vit_configs import CONFIG_FILE
from simnet.encoders.weights import HUB_FILE
from simnet.models.vlm.base_model import TOKENIZER_FILE, BaseModel
from simnet.parts.model import ENCODER_BESIDE, EncoderRecord
from simnet.saved import upgrade

MODEL_VERSION = 3
DESCRIPTION_FILE, WEIGHTS_FILE = "model.json", "model.safetensors"

Record = TypeVar("Record")
_KEY_NAMES = ("training_images", "training_text")


class ModelFiles(NamedTuple):
    """A model's two files, in the terms of today's format."""

    description: dict[str, Any]
    arrays: Tensors
    trained_on: TrainingKeys | None
    """Format version 1 lacks it."""
    checksum: str
    """Of the arrays as they are stored."""


def write_model_files(
    folder: Path,
    description: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    trained_on: TrainingKeys | None,
) -> None:
    document = {"format_version": MODEL_VERSION, **description}
    header: dict[str, Any] = {"description": _fingerprint(document)}
    for name, keys in zip(_KEY_NAMES, trained_on, strict=True) if trained_on else ():
        header[name] = base64.b64encode(keys.astype("<u8").tobytes()).decode()
    write_tensors(folder / WEIGHTS_FILE, arrays, MODEL_VERSION, header)
    write_json(folder / DESCRIPTION_FILE, document)


def read_model_files(folder: Path, *kinds: str) -> ModelFiles:
    document = read_description(folder, *kinds)
    arrays, header = read_tensors(folder / WEIGHTS_FILE, MODEL_VERSION)
    is_tied = header is not None or document["format_version"] > 1
    if is_tied and (header or {}).get("description") != _fingerprint(document):
        raise InputError(
            f"{folder / DESCRIPTION_FILE} was edited, or belongs to another model than "
            f'{WEIGHTS_FILE} beside it. Only its "decoding" may change. Restore it from a copy.'
        )
    keys = [base64.b64decode(header[name]) for name in _KEY_NAMES if name in (header or {})]
    trained_on = TrainingKeys(*(np.frombuffer(each, "<u8") for each in keys)) if keys else None
    with damaged(folder):
        return ModelFiles(*upgrade.model(document, arrays), trained_on, checksum(arrays))


def read_weights(folder: Path) -> Tensors:
    """All arrays as they are stored, whatever the description beside them says."""
    return read_tensors(folder / WEIGHTS_FILE, MODEL_VERSION)[0]


def remove_model_files(folder: Path) -> None:
    """And their folder, if nothing else is in it."""
    files = [folder / DESCRIPTION_FILE, folder / WEIGHTS_FILE]
    remove_partials(files)
    for file in files:
        file.unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def damaged(folder: Path, key: str = "") -> Iterator[None]:
    """Turn what a wrong value in a description raises into a message that names the file."""
    try:
        yield
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        place = f', in "{key}"' if key else ""
        raise InputError(f"{folder / DESCRIPTION_FILE} is damaged{place}: {error}") from error


def read_description(folder: Path, *kinds: str) -> dict[str, Any]:
    path = folder / DESCRIPTION_FILE
    if not path.is_file():
        raise InputError(
            f"{folder} holds no model: it has no {DESCRIPTION_FILE}. Name the folder that was "
            "--out in training."
        )
    document = read_json(path)
    found = isinstance(document, dict) and document.get("format_version")
    check_version(path, found, MODEL_VERSION)
    if kinds and document.get("kind") not in kinds:
        raise InputError(
            f"{folder} holds a model of the kind {str(document.get('kind'))[:40]!r}, and this "
            f"needs {' or '.join(map(repr, kinds))}."
        )
    return document


def read_record(folder: Path, document: Mapping[str, Any], key: str, kind: type[Record]) -> Record:
    """One flat dataclass of a description. Settings that it lacks take their defaults."""
    with damaged(folder, key):
        return kind(**checked(kind, document[key]))


def _fingerprint(document: Mapping[str, Any]) -> str:
    return fingerprint({key: value for key, value in document.items() if key != "decoding"})


_PACKAGE = Path(__file__).parents[1]


def locate(folder: Path) -> Path:
    """Where a model's files are, be it named by its folder, as `shipped`, or by its hub id."""
    if is_hub_id(folder):
        return _download(folder)
    if folder != SHIPPED or (folder / DESCRIPTION_FILE).exists():
        return folder.expanduser()
    in_wheel = _PACKAGE / "shipped_model"
    return in_wheel if in_wheel.exists() else _PACKAGE.parent / "checkpoints" / SHIPPED


def is_base_model(folder: Path) -> bool:
    """Whether `transformers` wrote the folder, and not SimNet."""
    return (folder / CONFIG_FILE).is_file() and not (folder / DESCRIPTION_FILE).exists()


def _download(name: Path) -> Path:
    if not any(map(is_base_model, cached_snapshots(split_name(name.as_posix())[0]))):
        try:
            return _download_own(name)
        except InputError as error:
            try:
                snapshot(name.as_posix(), [CONFIG_FILE])
            except HubError:
                raise error from None
    base = BaseModel.find(name.as_posix())
    base.check_memory()
    base.file(TOKENIZER_FILE)
    return base.file(HUB_FILE).parent


def _download_own(name: Path) -> Path:
    """An export may hold its encoder too."""
    files = [DESCRIPTION_FILE, WEIGHTS_FILE]
    folder = download_model(name, files)
    encoder = read_record(folder, read_description(folder), "encoder", EncoderRecord)
    if encoder.name != ENCODER_BESIDE:
        return folder
    names = [CONFIG_FILE, IMAGE_PROCESSOR_FILE] + ([] if encoder.weights == TRAINED else [HUB_FILE])
    return download_model(name, files + [Path(ENCODER_BESIDE, each).as_posix() for each in names])


def is_shipped(folder: Path) -> bool:
    """Whether `locate` gave this folder for `shipped`, in any install."""
    return folder.parts[-2:] in (("simnet", "shipped_model"), ("checkpoints", "shipped"))


def read_words(folder: Path, document: Mapping[str, Any], key: str) -> tuple[str, ...]:
    words, first = document.get(key), SPECIAL_WORDS if key == "vocabulary" else ()
    is_text = isinstance(words, list) and words and all(isinstance(word, str) for word in words)
    if not is_text or tuple(words[: len(first)]) != first:  # type: ignore[index]
        raise InputError(f'{folder / DESCRIPTION_FILE} is damaged, in "{key}".')
    return tuple(words)  # type: ignore[arg-type]
