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
from simnet.config.files import is_hub_id
from simnet.config.model import BUILT_IN_DECODER, ModelConfig
from simnet.encoders.hub import split_name
from simnet.judge.part import Judge
from simnet.models.tokenizers import TokenizerKind, WordTokenizer
from simnet.models.vlm.base_model import BaseModel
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
    building,
    under,
)
from simnet.parts.rerankers import RegisteredReranker
from simnet.parts.roles import InputSource, Part
from simnet.retrieval.distilled import DistilledIndex
from simnet.retrieval.index import NeighbourIndex
from simnet.retrieval.text_index import TextIndex
from simnet.retrieval.text_projection import TextProjection
from simnet.retrieval.word_check import WordCheck
from simnet.saved.model_files import (
    ModelFiles,
    Record,
    damaged,
    is_base_model,
    locate,
    read_model_files,
    read_record,
    write_model_files,
)

_BUILT_IN = (
    *(TextProjection, NeighbourIndex, DistilledIndex, TextIndex, WordCheck),
    *(Judge, RegisteredReranker, Confidence, Head),
)
PARTS = Registry[type[Part]]("kind of part", {kind.KIND: kind for kind in _BUILT_IN})
_TOKENS_AS_IT_COMES = 128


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
        **({"region_encoder": asdict(model.region_encoder)} if model.region_encoder else {}),
        "decoding": asdict(model.search),
        "recipe": dict(sorted(model.recipe.items())),
        "reads": model.reads,
        "parts": {n: {"kind": p.KIND, "config": p.config} for n, p in model.parts.items()},
        **model.tokenizer.save(),
    }
    write_model_files(folder, description, arrays, model.trained_on)


def read_model(folder: Path, *kinds: str) -> Model:
    """From a folder, `shipped` or a hub id. Without `kinds`, it may be pretrained or finished."""
    typed, folder = folder, locate(folder)
    if is_base_model(folder) and (CAPTIONER in kinds or not kinds):
        is_local = not is_hub_id(typed)
        name = folder.resolve() if is_local else f"{split_name(typed.as_posix())[0]}@{folder.name}"
        return _as_it_comes(BaseModel.find(str(name)))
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

    def optional(key: str, kind: type[Record]) -> Record | None:
        return read_record(folder, document, key, kind) if document.get(key) else None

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
        regions=optional("regions", RegionShape),
        region_encoder=optional("region_encoder", EncoderRecord),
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


def _as_it_comes(base: BaseModel) -> Model:
    """A vision-language model without adapters. It searches greedily, as in `transformers`."""
    from simnet.models.vlm.tokenizer import SubwordTokenizer

    base.check_memory()
    tower = base.tower
    return Model(
        kind=CAPTIONER,
        encoder=EncoderRecord(tower.name, None, tower.feature_width),
        shape=ModelConfig(decoder=base.name, grid=tower.region_grid, lora_rank=0),
        text=TextConfig(max_length=_TOKENS_AS_IT_COMES),
        tokenizer=SubwordTokenizer(base, _TOKENS_AS_IT_COMES),
        search=SearchConfig(beam_size=1),
        regions=RegionShape(*tower.shape_for(regions=True)),
        folder=base.folder,
    )


def _tokenizer_kind(shape: ModelConfig, folder: Path) -> TokenizerKind:
    if shape.decoder == BUILT_IN_DECODER:
        return WordTokenizer  # the registry would load JAX
    from simnet.models.decoder_kinds import decoder_kind

    with building(folder):
        return decoder_kind(shape.decoder).tokenizer


def _read_part(folder: Path, files: ModelFiles, name: str, entry: dict[str, Any]) -> Part:
    with building(folder):
        kind = PARTS[str(entry.get("kind"))]
    with damaged(folder, name):
        return kind(entry["config"], arrays_of(name, files.arrays))
