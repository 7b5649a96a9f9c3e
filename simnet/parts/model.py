"""A model: an encoder, a decoder with its tokenizer, and named parts. JAX loads only when used."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from data_tools.datasets.identity import TrainingKeys
from data_tools.errors import InputError, check_range
from data_tools.features.files import MAX_WIDTH
from data_tools.features.regions import ImageFeatures
from data_tools.io.tensor_files import Tensors
from data_tools.text.vocabulary import TextConfig
from simnet.config.decoding import BeamConfig, SearchConfig
from simnet.config.model import ModelConfig
from simnet.encoders.vit_configs import plain_name
from simnet.models.tokenizers import Tokenizer
from simnet.parts.roles import Guide, Images, InputSource, Part, Projection, Reranker, Vectors
from simnet.runtime import Precision

if TYPE_CHECKING:
    from simnet.models.base import Decoder, DecoderSpec

PRETRAINED, CAPTIONER = "pretrained", "captioner"
TOWER, ENCODER = "tower", "encoder"
"""The names of the decoder's and a trained encoder's arrays begin so."""
ENCODER_BESIDE = "./encoder"
"""The name of an encoder that an export has in a folder of its own."""

Role = TypeVar("Role")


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

    def found_in(self, folder: Path) -> "EncoderRecord":
        """For the model in `folder`, which may hold a copy of its encoder."""
        is_beside = self.name == ENCODER_BESIDE
        return replace(self, name=str((folder / ENCODER_BESIDE).resolve())) if is_beside else self

    def fits(self, other: "EncoderRecord") -> bool:
        """The weights' fingerprints tell two revisions of one encoder apart."""
        names = [each.name and plain_name(each.name) for each in (self, other)]
        pairs = names, (self.weights, other.weights), (self.width, other.width)
        return all(None in pair or pair[0] == pair[1] for pair in pairs)


@dataclass(frozen=True)
class RegionShape:
    count: int
    width: int

    def __post_init__(self) -> None:
        check_range("count", self.count, 1, MAX_WIDTH)
        check_range("width", self.width, 1, MAX_WIDTH)

    def __str__(self) -> str:
        return f"{self.count:,} regions that are {self.width:,} wide"


@dataclass(frozen=True)
class Model:
    kind: str
    """`PRETRAINED` or `CAPTIONER`."""
    encoder: EncoderRecord
    shape: ModelConfig
    text: TextConfig
    tokenizer: Tokenizer
    weights: Tensors = field(default_factory=dict)
    """The decoder's. A model that was pretrained without towers has none."""
    parts: Mapping[str, Part] = field(default_factory=dict)
    search: SearchConfig = field(default_factory=SearchConfig)
    reads: str | None = None
    """The part whose description of an image the decoder reads, in place of the image's vector."""
    regions: RegionShape | None = None
    """Of each image, if the decoder attends to them."""
    region_encoder: EncoderRecord | None = None
    """What gives those, if `encoder` gives only the vectors that the parts need."""
    encoder_weights: Tensors = field(default_factory=dict)
    """Only if the encoder was trained too."""
    trained_on: TrainingKeys | None = None
    recipe: Mapping[str, Any] = field(default_factory=dict)
    """The names that its training used, such as its objective's."""
    is_finished: bool = True
    folder: Path = Path()
    """Where it was read from, for messages."""
    checksum: str | None = None
    """Of the arrays that were read."""

    @property
    def grid(self) -> int:
        return math.isqrt(self.regions.count) if self.regions else 0

    @property
    def shows_attention(self) -> bool:
        return bool(self.regions) and not self.shape.is_pretrained

    @property
    def by_encoder(self) -> list["Model"]:
        """As models with one encoder each. The first gives vectors, and the last any regions."""
        if not (other := self.region_encoder):
            return [self]
        alone = replace(self, region_encoder=None)
        return [replace(alone, regions=None), replace(alone, encoder=other)]

    @property
    def input_source(self) -> InputSource | None:
        return self.playing(InputSource)[self.reads] if self.reads else None

    @property
    def has_slow_search(self) -> bool:
        """If so, training compares its epochs by a plain search."""
        return (
            bool(self.search_helpers(self.search)) or self.search.beam_size > BeamConfig.beam_size
        )

    @property
    def inherited_parts(self) -> dict[str, Part]:
        """Those that a run which starts from this model keeps."""
        return {n: part for n, part in self.parts.items() if part.IS_INHERITED or n == self.reads}

    def playing(self, role: type[Role]) -> dict[str, Role]:
        """The parts that play a role, by name."""
        return {name: part for name, part in self.parts.items() if isinstance(part, role)}

    def search_helpers(self, search: SearchConfig) -> list[Part]:
        """The guides and rerankers that this search doesn't turn off."""
        helpers = (part for part in self.parts.values() if isinstance(part, Guide | Reranker))
        return [part for part in helpers if part.has_effect(search)]

    def with_parts(self, **parts: Part | None) -> "Model":
        """None takes a part out."""
        kept = {name: part for name, part in {**self.parts, **parts}.items() if part}
        return replace(self, parts=kept)

    def with_search(self, **settings: Any) -> "Model":
        return replace(self, search=replace(self.search, **settings))

    def with_weights(self, arrays: Tensors) -> "Model":
        """The decoder's and any encoder's, from arrays that are named as in a model's file."""
        encoder = arrays_of(ENCODER, arrays) or self.encoder_weights
        return replace(self, weights=arrays_of(TOWER, arrays), encoder_weights=encoder)

    def decoder_spec(self, precision: Precision) -> "DecoderSpec":
        from simnet.models.base import DecoderSpec

        source = self.input_source
        width, prior = source.input_widths if source else (self.encoder.width, 0)
        regions = self.regions.width if self.regions else 0
        return DecoderSpec(self.tokenizer, width + prior, self.shape, precision, prior, regions)

    def new_decoder(self, seed: int, precision: Precision) -> "Decoder":
        """With random weights."""
        from flax import nnx

        from simnet.models.decoder_kinds import decoder_kind

        return decoder_kind(self.shape.decoder).build(self.decoder_spec(precision), nnx.Rngs(seed))

    def decoder(self, precision: Precision) -> "Decoder":
        from simnet.models.decoder_kinds import check_registered
        from simnet.models.weights import restore

        with building(self.folder):
            check_registered(self.shape)
        return restore(self.folder, lambda: self.new_decoder(0, precision), self.weights)

    def see(
        self, features: Vectors | ImageFeatures, sources: Sequence[Any] | None = None
    ) -> Images:
        images = ImageFeatures.of(features)
        vectors = images.vectors
        for part in self.playing(Projection).values():
            vectors = part.project(vectors)
        sources = sources or [None] * len(vectors)
        return Images(
            images.vectors, vectors, sources, lambda rows: self.decoder_input(images.take(rows))
        )

    def decoder_input(self, images: ImageFeatures) -> Any:
        vectors = self.see(images.vectors).vectors.astype(np.float32)
        if source := self.input_source:
            vectors = source.describe(vectors)
        return vectors if images.regions is None else ImageFeatures(vectors, images.regions)


def arrays_of(name: str, arrays: Tensors) -> Tensors:
    prefix = f"{name}."
    return {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}


def under(name: str, arrays: Tensors) -> Tensors:
    return {f"{name}.{key}": array for key, array in arrays.items()}


@contextmanager
def building(folder: Path) -> Iterator[None]:
    """Name the model in the message about a piece that is missing."""
    try:
        yield
    except InputError as error:
        raise InputError(f"The model in {folder} can't be built. {error}") from error
