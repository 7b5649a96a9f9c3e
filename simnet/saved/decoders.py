"""A decoder as it is stored, pretrained or fine-tuned, with all that it takes to use it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from data_tools.datasets.identity import Keys
from data_tools.errors import InputError, check_range
from data_tools.features.files import MAX_WIDTH as MAX_ROW
from data_tools.features.regions import ImageFeatures
from data_tools.io.tensor_files import Tensors
from data_tools.text.vocabulary import TextConfig, Vocabulary
from simnet.config.decoding import SearchConfig
from simnet.config.model import MAX_WIDTH, ModelConfig
from simnet.runtime import Precision
from simnet.saved.models import (
    DESCRIPTION_FILE,
    EncoderRecord,
    locate,
    read_description,
    read_model,
    read_record,
    read_words,
    restore,
    write_model,
)

if TYPE_CHECKING:
    from simnet.decoding.generator import CaptionGenerator
    from simnet.models.decoder import LayeredDecoder
    from simnet.similarity.bridge import Bridge
    from simnet.similarity.index import NeighbourIndex

PRETRAINED, CAPTIONER = "pretrained", "captioner"
RECIPE_KEYS = ("memory", "objective", "selection_metric")


@dataclass(frozen=True)
class RegionShape:
    count: int
    width: int

    def __post_init__(self) -> None:
        check_range("count", self.count, 1, MAX_ROW)
        check_range("width", self.width, 1, MAX_ROW)

    def __str__(self) -> str:
        return f"{self.count:,} regions that are {self.width:,} wide"


@dataclass(frozen=True)
class DecoderDescription:
    model: ModelConfig
    text: TextConfig
    encoder: EncoderRecord
    vocabulary: Vocabulary
    decoding: SearchConfig
    topics: int = 0
    """If it is above 0, the decoder reads its neighbours' topics and words, not the features."""
    regions: RegionShape | None = None
    """Of each image, if the decoder attends to them."""

    @property
    def grid(self) -> int:
        return math.isqrt(self.regions.count) if self.regions else 0

    @classmethod
    def read(cls, folder: Path, *kinds: str) -> "DecoderDescription":
        document = read_description(folder, *kinds)
        if type(topics := document.get("topics", 0)) is not int or not 0 <= topics <= MAX_WIDTH:
            raise InputError(f'{folder / DESCRIPTION_FILE} is damaged, in "topics".')
        return cls(
            read_record(folder, document, "model", ModelConfig),
            read_record(folder, document, "text", TextConfig),
            read_record(folder, document, "encoder", EncoderRecord),
            Vocabulary(read_words(folder, document, "vocabulary")),
            read_record(folder, document, "decoding", SearchConfig),
            topics,
            read_record(folder, document, "regions", RegionShape)
            if document.get("regions")
            else None,
        )

    def write(
        self,
        folder: Path,
        kind: str,
        weights: Mapping[str, np.ndarray],
        training_images: Keys,
        **more: Any,
    ) -> None:
        document = {**asdict(self), **more}
        document["vocabulary"] = document.pop("vocabulary")["words"]  # last, since it is long
        write_model(folder, kind, document, weights, training_images)

    def new_decoder(self, seed: int, precision: Precision) -> "LayeredDecoder":
        from flax import nnx

        from simnet.models.decoder import LayeredDecoder

        sizes = self.topics or self.encoder.width, len(self.vocabulary)
        extras = self.topics > 0, self.regions.width if self.regions else 0
        return LayeredDecoder(self.model, *sizes, nnx.Rngs(seed), precision, *extras)


@dataclass(frozen=True)
class SavedDecoder:
    folder: Path
    description: DecoderDescription
    weights: Tensors
    """Names begin with "tower.", and for some models with "head.", "encoder.", "memory.",
    "bridge." or "confidence."."""
    training_images: Keys | None

    @classmethod
    def read(cls, folder: Path, *kinds: str) -> "SavedDecoder":
        return cls(folder, DecoderDescription.read(folder, *kinds), *read_model(folder))

    def write(self, folder: Path) -> None:
        """As a captioner, with what its own model.json says of its training."""
        document = read_description(self.folder)
        used = {name: document[name] for name in RECIPE_KEYS if name in document}
        keys = np.empty(0, "u8") if self.training_images is None else self.training_images
        self.description.write(folder, CAPTIONER, self.weights, keys, **used)

    def with_part(self, name: str, tensors: Tensors) -> "SavedDecoder":
        others = {n: w for n, w in self.weights.items() if not n.startswith(f"{name}.")}
        return replace(self, weights=others | {f"{name}.{n}": w for n, w in tensors.items()})

    def with_search(self, **settings: Any) -> "SavedDecoder":
        search = replace(self.description.decoding, **settings)
        return replace(self, description=replace(self.description, decoding=search))

    def part(self, name: str) -> Tensors:
        prefix = f"{name}."
        return {n.removeprefix(prefix): w for n, w in self.weights.items() if n.startswith(prefix)}

    def decoder(self, precision: Precision) -> "LayeredDecoder":
        from simnet.models.registries import check_registered

        try:
            check_registered(self.description.model)
        except InputError as error:
            raise InputError(f"The model in {self.folder} can't be built. {error}") from error
        build = partial(self.description.new_decoder, 0, precision)
        return restore(self.folder, build, self.part("tower"))

    @cached_property
    def index(self) -> "NeighbourIndex | None":
        if not (tensors := self.part("memory")):
            return None
        from simnet.similarity.index import NeighbourIndex

        try:
            return NeighbourIndex(tensors, self.description.vocabulary)
        except (IndexError, KeyError) as error:
            raise InputError(f"The two files in {self.folder} are not of one model.") from error

    @cached_property
    def _bridge(self) -> "Bridge | None":
        from simnet.similarity.bridge import Bridge

        return Bridge(tensors) if (tensors := self.part("bridge")) else None

    def bridged(self, features: np.ndarray) -> np.ndarray:
        """The encoder's vectors as the decoder and the index take them."""
        return self._bridge(features) if self._bridge else features

    def agreement(self, features: np.ndarray, words: np.ndarray) -> np.ndarray | None:
        return self.index.agreement(self.bridged(features), words) if self.index else None

    def checked_rows(self, features: np.ndarray) -> np.ndarray:
        features = np.asarray(features, np.float32)
        if features.shape[1:] != (self.description.encoder.width,):
            raise InputError(
                f"The model in {self.folder} takes rows from {self.description.encoder}, "
                f"not an array of shape {features.shape}."
            )
        if not np.isfinite(features).all():
            raise InputError("The features hold NaN or infinity.")
        return features

    def checked_images(self, features: np.ndarray, regions: np.ndarray | None) -> ImageFeatures:
        """As in a feature file, `features` may hold the regions, whose mean is then the vector."""
        if np.ndim(features) == 3 and regions is None:
            features, regions = np.asarray(features, np.float32).mean(axis=1), features
        vectors = self.checked_rows(features)
        if not self.description.regions:
            return ImageFeatures(vectors)
        self.check_regions(
            None if regions is None else np.shape(regions)[1:], "the array `regions`"
        )
        regions = np.asarray(regions, np.float32)
        if len(regions) != len(vectors) or not np.isfinite(regions).all():
            raise InputError("The regions must be finite, with a row for each row of features.")
        return ImageFeatures(vectors, regions)

    def check_regions(self, shape: Sequence[int] | None, source: object) -> None:
        if (own := self.description.regions) and tuple(shape or ()) != (own.count, own.width):
            found = " x ".join(map(str, shape or ())) or "none"
            raise InputError(
                f"The model in {self.folder} attends to {own}, but {source} gives {found}. "
                f"`simnet extract --regions --grid {self.description.grid}` writes an encoder's."
            )

    def check_features(self, found: EncoderRecord, source: object) -> None:
        if not self.description.encoder.fits(found):
            raise InputError(
                f"The model in {self.folder} was trained on {self.description.encoder}, but "
                f"{source} gives {found}. Use the model's own encoder and weights."
            )


def read_members(folders: Sequence[Path]) -> list[SavedDecoder]:
    first, *others = (SavedDecoder.read(locate(folder), CAPTIONER) for folder in folders)
    for other in others:
        ours, theirs = first.description.vocabulary, other.description.vocabulary
        if ours != theirs:
            raise InputError(
                f"An ensemble needs one vocabulary, but {first.folder} has one of {len(ours):,} "
                f"tokens, and {other.folder} another of {len(theirs):,}."
            )
    return [first, *others]


def generator_for(
    members: Sequence[SavedDecoder], precision: Precision, confidence: bool = False
) -> "CaptionGenerator":
    """The first member's length limit, search, neighbours and calibration hold for all."""
    from simnet.decoding.confidence import judge, uncalibrated
    from simnet.decoding.generator import CaptionGenerator

    first, guide = members[0], None
    if first.index:
        from simnet.similarity import guidance

        guide = partial(guidance.guide, first.index)
    calibration, about = first.part("confidence") if confidence else {}, first.description
    return CaptionGenerator(
        [member.decoder(precision).for_search() for member in members],
        about.vocabulary,
        about.text,
        about.decoding,
        guide,
        [m.index.decoder_input if m.index and m.description.topics else None for m in members],
        partial(judge, calibration, first.agreement) if calibration else uncalibrated,
        [member.bridged for member in members],
    )
