"""A finished model: `model.json` and `model.safetensors`. Reading one needs no JAX."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from data_tools.datasets.identity import Keys
from data_tools.errors import InputError, check_range
from data_tools.io.storage import check_version, fingerprint, write_json
from data_tools.io.tensor_files import Tensors, check_shapes, read_tensors, write_tensors
from data_tools.io.text_files import read_json
from data_tools.text.vocabulary import SPECIAL_WORDS, TokenConfig
from simnet.config.files import FIRST_SHIPPED, SHIPPED, is_hub_id
from simnet.config.settings import checked
from simnet.encoders.hub import download_model

MODEL_VERSION = 2
DESCRIPTION_FILE, WEIGHTS_FILE = "model.json", "model.safetensors"

Record = TypeVar("Record")
Restored = TypeVar("Restored")


@dataclass(frozen=True)
class EncoderRecord:
    """What made the features that a model was trained on."""

    name: str | None
    """None for features from elsewhere."""
    weights: str | None
    """A fingerprint, if it is known."""
    width: int

    def __post_init__(self) -> None:
        check_range("width", self.width, 1, 2**31)

    def __str__(self) -> str:
        weights = f", weights {self.weights}" if self.weights else ""
        return f"{self.name or 'an unnamed encoder'} ({self.width:,} wide{weights})"

    def fits(self, other: "EncoderRecord") -> bool:
        pairs = zip(asdict(self).values(), asdict(other).values(), strict=True)
        return all(None in pair or pair[0] == pair[1] for pair in pairs)


def write_model(
    folder: Path,
    kind: str,
    description: Mapping[str, Any],
    weights: Mapping[str, np.ndarray],
    training_images: Keys,
) -> None:
    """A run's description never changes, so the pair is whole whenever the weights are there."""
    document = {"format_version": MODEL_VERSION, "kind": kind, **description}
    keys = base64.b64encode(training_images.astype("<u8").tobytes()).decode()
    write_json(folder / DESCRIPTION_FILE, document)
    header = {"description": _fingerprint(document), "training_images": keys}
    write_tensors(folder / WEIGHTS_FILE, weights, MODEL_VERSION, header)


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


def read_model(folder: Path) -> tuple[Tensors, Keys | None]:
    """The weights, and the keys of the training images, which format version 1 lacks."""
    weights, header = read_tensors(folder / WEIGHTS_FILE, MODEL_VERSION)
    document = read_description(folder)
    if header is None and document["format_version"] == 1:
        return weights, None
    if header is None or header["description"] != _fingerprint(document):
        raise InputError(
            f"{folder / DESCRIPTION_FILE} was edited, or belongs to another model than "
            f'{WEIGHTS_FILE} beside it. Only its "decoding" may change. Restore it from a copy.'
        )
    return weights, np.frombuffer(base64.b64decode(header["training_images"]), "<u8")


def read_weights(folder: Path) -> Tensors:
    return read_model(folder)[0]


def read_record(folder: Path, document: Mapping[str, Any], key: str, kind: type[Record]) -> Record:
    """One flat dataclass of a description. Settings that it lacks take their defaults."""
    try:
        if not isinstance(values := document.get(key), dict):
            raise ValueError("it is missing")
        if issubclass(kind, TokenConfig):
            values = {"tokenizer_version": 1} | values  # from before there was another
        return kind(**checked(kind, values))
    except (TypeError, ValueError) as error:
        raise InputError(f'{folder / DESCRIPTION_FILE} is damaged, in "{key}": {error}') from error


def _fingerprint(document: Mapping[str, Any]) -> str:
    return fingerprint({key: value for key, value in document.items() if key != "decoding"})


_PACKAGE = Path(__file__).parents[1]


def locate(folder: Path) -> Path:
    """Where a model's files are, be it named by its folder, as `shipped`, or by its hub id."""
    if is_hub_id(folder):
        return download_model(folder, (DESCRIPTION_FILE, WEIGHTS_FILE))
    if folder not in (SHIPPED, FIRST_SHIPPED) or (folder / DESCRIPTION_FILE).exists():
        return folder.expanduser()
    in_wheel = _PACKAGE / "shipped_model"
    root = in_wheel if in_wheel.exists() else _PACKAGE.parent / "checkpoints" / SHIPPED
    return root / folder.relative_to(SHIPPED)


def read_words(folder: Path, document: Mapping[str, Any], key: str) -> tuple[str, ...]:
    words, first = document.get(key), SPECIAL_WORDS if key == "vocabulary" else ()
    is_text = isinstance(words, list) and words and all(isinstance(word, str) for word in words)
    if not is_text or tuple(words[: len(first)]) != first:  # type: ignore[index]
        raise InputError(f'{folder / DESCRIPTION_FILE} is damaged, in "{key}".')
    return tuple(words)  # type: ignore[arg-type]


def restore(folder: Path, build: Callable[[], Restored], weights: Tensors) -> Restored:
    """The network that `build` makes, with these weights in place of random ones."""
    import jax

    from simnet.models.weights import weights_of, with_weights

    empty = jax.eval_shape(build)
    check_shapes(folder / WEIGHTS_FILE, weights, weights_of(empty))
    return with_weights(empty, weights)
