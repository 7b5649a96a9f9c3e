"""Reading and writing a model. Each part is stored under its name, with its kind and its config."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from data_tools.errors import InputError
from data_tools.registry import Registry
from data_tools.text.vocabulary import TextConfig
from simnet.config.decoding import SearchConfig
from simnet.config.model import BUILT_IN_DECODER, ModelConfig
from simnet.judge.part import Judge
from simnet.models.tokenizers import Tokenizer, WordTokenizer
from simnet.parts.confidence import Confidence
from simnet.parts.head import Head
from simnet.parts.model import (
    CAPTIONER,
    ENCODER,
    PRETRAINED,
    TOWER,
    EncoderRecord,
    Model,
    RegionShape,
    arrays_of,
    under,
)
from simnet.parts.rerankers import RegisteredReranker
from simnet.parts.roles import InputSource, Part
from simnet.retrieval.distilled import DistilledIndex
from simnet.retrieval.index import NeighbourIndex
from simnet.retrieval.text_projection import TextProjection
from simnet.saved.model_files import (
    ModelFiles,
    damaged,
    locate,
    read_model_files,
    read_record,
    write_model_files,
)

_BUILT_IN = (
    *(TextProjection, NeighbourIndex, DistilledIndex),
    *(Judge, RegisteredReranker, Confidence, Head),
)
PARTS = Registry[type[Part]]("kind of part", {kind.KIND: kind for kind in _BUILT_IN})


class _Listing(msgspec.Struct):
    """The keys of model.json that are no settings."""

    parts: dict[str, dict[str, Any]]
    reads: str | None
    recipe: dict[str, str]
    finished: bool


def write_model(model: Model, folder: Path) -> None:
    arrays = under(TOWER, model.weights) | under(ENCODER, model.encoder_weights)
    for name, part in model.parts.items():
        arrays |= under(name, part.arrays)
    description = {
        "kind": model.kind,
        "finished": model.is_finished,
        "model": asdict(model.shape),
        "text": asdict(model.text),
        "encoder": asdict(model.encoder),
        "regions": model.regions and asdict(model.regions),
        "decoding": asdict(model.search),
        "recipe": dict(sorted(model.recipe.items())),
        "reads": model.reads,
        "parts": {n: {"kind": p.KIND, "config": p.config} for n, p in model.parts.items()},
        **model.tokenizer.save(),
    }
    write_model_files(folder, description, arrays, model.trained_on)


def read_model(folder: Path, *kinds: str) -> Model:
    """From a folder, `shipped` or a hub id. Without `kinds`, it may be pretrained or finished."""
    folder = locate(folder)
    files = read_model_files(folder, *(kinds or (PRETRAINED, CAPTIONER)))
    document = files.description
    with damaged(folder):
        listing = msgspec.convert(document, _Listing)
    shape = read_record(folder, document, "model", ModelConfig)
    text = read_record(folder, document, "text", TextConfig)
    tokenizer_kind = _tokenizer_kind(shape, folder)
    with damaged(folder, "vocabulary"):
        tokenizer = tokenizer_kind.load(document, text)
    parts = {name: _read_part(folder, files, name, entry) for name, entry in listing.parts.items()}
    if listing.reads and not isinstance(parts.get(listing.reads), InputSource):
        raise InputError(f"The two files in {folder} are not of one model.")
    has_regions = bool(document.get("regions"))
    return Model(
        kind=document["kind"],
        encoder=read_record(folder, document, "encoder", EncoderRecord).found_in(folder),
        shape=shape,
        text=text,
        tokenizer=tokenizer,
        weights=arrays_of(TOWER, files.arrays),
        parts=parts,
        search=read_record(folder, document, "decoding", SearchConfig),
        reads=listing.reads,
        regions=read_record(folder, document, "regions", RegionShape) if has_regions else None,
        encoder_weights=arrays_of(ENCODER, files.arrays),
        trained_on=files.trained_on,
        recipe=listing.recipe,
        is_finished=listing.finished,
        folder=folder,
        checksum=files.checksum,
    )


def read_ensemble(folders: Sequence[Path]) -> list[Model]:
    first, *others = (read_model(folder, CAPTIONER) for folder in folders)
    for other in others:
        if first.tokenizer.inventory != other.tokenizer.inventory:
            raise InputError(
                f"An ensemble needs one vocabulary, but {first.folder} has one of "
                f"{first.tokenizer.size:,} tokens, and {other.folder} another of "
                f"{other.tokenizer.size:,}."
            )
    return [first, *others]


def _tokenizer_kind(shape: ModelConfig, folder: Path) -> type[Tokenizer]:
    if shape.decoder == BUILT_IN_DECODER:
        return WordTokenizer  # the registry would load JAX
    from simnet.models.decoder_kinds import DECODERS

    try:
        return DECODERS[shape.decoder].tokenizer
    except InputError as error:
        raise InputError(f"The model in {folder} can't be built. {error}") from error


def _read_part(folder: Path, files: ModelFiles, name: str, entry: dict[str, Any]) -> Part:
    try:
        kind = PARTS[str(entry.get("kind"))]
    except InputError as error:
        raise InputError(f"The model in {folder} can't be built. {error}") from error
    with damaged(folder, name):
        return kind(entry["config"], arrays_of(name, files.arrays))
