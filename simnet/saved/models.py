"""A finished model: `model.json` and `model.safetensors`. Reading one needs no JAX."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

from data_tools.errors import InputError, check_range
from data_tools.io.storage import check_version, write_json
from data_tools.io.tensor_files import Tensors, check_shapes, read_tensors, write_tensors
from data_tools.io.text_files import read_json
from data_tools.text.vocabulary import SPECIAL_WORDS

MODEL_VERSION = 1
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
    folder: Path, kind: str, description: Mapping[str, Any], weights: Mapping[str, np.ndarray]
) -> None:
    """A run's description never changes, so the pair is whole whenever the weights are there."""
    document = {"format_version": MODEL_VERSION, "kind": kind, **description}
    write_json(folder / DESCRIPTION_FILE, document)
    write_tensors(folder / WEIGHTS_FILE, weights, MODEL_VERSION)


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
    if document.get("kind") not in kinds:
        raise InputError(
            f"{folder} holds a model of the kind {str(document.get('kind'))[:40]!r}, and this "
            f"needs {' or '.join(map(repr, kinds))}."
        )
    return document


def read_weights(folder: Path) -> Tensors:
    return read_tensors(folder / WEIGHTS_FILE, MODEL_VERSION)[0]


def read_record(folder: Path, document: Mapping[str, Any], key: str, kind: type[Record]) -> Record:
    """One flat dataclass of a description. Settings that it lacks take their defaults."""
    values, hints = document.get(key), get_type_hints(kind)
    try:
        if not isinstance(values, dict):
            raise ValueError("it is missing")
        for field in fields(kind):  # type: ignore[arg-type]
            if field.name in values and not _is_a(values[field.name], hints[field.name]):
                raise ValueError(f"{field.name} can't be {str(values[field.name])[:40]!r}")
        return kind(**values)
    except (TypeError, ValueError) as error:
        raise InputError(f'{folder / DESCRIPTION_FILE} is damaged, in "{key}": {error}') from error


def _is_a(value: Any, hint: Any) -> bool:
    if get_origin(hint) is Literal:
        return value in get_args(hint)
    if options := get_args(hint):
        return any(_is_a(value, option) for option in options)
    return type(value) is hint or (hint is float and type(value) is int)


SHIPPED = Path("shipped")
"""It stands for that model wherever a model's folder is asked for."""

_PACKAGE = Path(__file__).parents[1]


def locate(folder: Path) -> Path:
    if folder != SHIPPED or (folder / "model.json").exists():
        return folder.expanduser()
    in_wheel = _PACKAGE / "shipped_model"
    return in_wheel if in_wheel.exists() else _PACKAGE.parent / "checkpoints" / SHIPPED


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
