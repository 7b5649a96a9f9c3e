"""The shape of a model and its dropout. No JAX here: commands parse these."""

import re
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Annotated, Literal, get_args

from data_tools.errors import InputError, check_range
from simnet.config.files import encoder_name
from simnet.config.settings import Needs

Conditioning = Literal["pre-inject", "init-inject", "par-inject", "merge"]

MAX_LAYERS = 16
MAX_WIDTH = 8192
MAX_GRID = 64
MAX_RANK = 512
BUILT_IN_DECODER = "layered"
CAPTION_PROMPT = "Provide a one-sentence caption for the provided image."


def is_pretrained(decoder: str) -> bool:
    """Whether it is a vision-language model's hub id or folder, which no registered name can be."""
    return "/" in decoder or "\\" in decoder


NEEDS_NEW_DECODER = Needs(
    "a decoder of SimNet's own", lambda settings: not is_pretrained(settings["decoder"])
)
_NEEDS_PRETRAINED = Needs(
    "a vision-language model as --decoder", lambda settings: is_pretrained(settings["decoder"])
)
_NEEDS_ST = Needs("an ST layer in --layers", lambda settings: "ST" in settings["layers"])
_NEEDS_ATTENTION = Needs(
    "an AT or TF layer in --layers",
    lambda settings: re.search("AT|TF", settings["layers"]) or is_pretrained(settings["decoder"]),
)
_NEEDS_JOINING = Needs(
    "--conditioning par-inject or merge",
    lambda settings: re.search("par-inject|merge", settings["conditioning"]),
)


@dataclass(frozen=True)
class ModelConfig:
    """The decoder's shape."""

    layers: str = "ST"
    """ST (recurrent), CH (plain hidden), AT (attention), TF (Transformer) and MO (output) layers,
    as in 2ST, ST+CH+MO, ST+AT or 3TF."""
    hidden_size: int = 512
    """The width of every layer."""
    embedding_size: int | None = None
    """The width of a word's vector. None: the hidden size, or that of --word-vectors."""
    cell: Annotated[str, _NEEDS_ST] = "lstm"
    """The kind of the ST layers: lstm, gru, or one that a --plugin registers."""
    conditioning: str = "pre-inject"
    """Where the image enters: pre-inject, init-inject, par-inject, merge, or several with +."""
    join: Annotated[Literal["concatenate", "add"], _NEEDS_JOINING] = "concatenate"
    """How par-inject and merge join the image to the words."""
    image_activation: Literal["none", "relu"] = "none"
    """What follows the image's projection."""
    tie_weights: bool = False
    """Use the words' vectors as the weights of the projection to the vocabulary too."""
    grid: Annotated[int, _NEEDS_ATTENTION] = 7
    """AT and TF layers see this many regions on a side. 0: TF sees only the image's vector. A
    vision-language model sees a picture of the size that gives so many tokens on a side."""
    decoder: str = BUILT_IN_DECODER
    """layered, which the flags above describe, a decoder that a --plugin registers, or the hub id
    or folder of a vision-language model, such as HuggingFaceTB/SmolVLM-256M-Instruct."""
    prompt: Annotated[str, _NEEDS_PRETRAINED] = CAPTION_PROMPT
    """What a vision-language model is asked about each image."""
    lora_rank: Annotated[int, _NEEDS_PRETRAINED] = 16
    """The rank of the adapters that are trained in a vision-language model."""

    def __post_init__(self) -> None:
        check_range("--hidden-size", self.hidden_size, 1, MAX_WIDTH)
        check_range("--embedding-size", self.embedding_size, 1, MAX_WIDTH)
        check_range("--lora-rank", self.lora_rank, 0, MAX_RANK)
        if self.decoder != BUILT_IN_DECODER:
            object.__setattr__(self, "decoder", encoder_name(self.decoder, Path()))
        check_range("--grid", self.grid, 1 if self.is_pretrained else 0, MAX_GRID)
        # One spelling for each model, so that equal models have equal configs.
        object.__setattr__(self, "layers", _spell_layout(self.layout))
        object.__setattr__(self, "conditioning", "+".join(self.conditionings))
        if "init-inject" in self.conditionings and set(self.layout) <= {"TF", "AT", "CH", "MO"}:
            raise InputError(
                f"init-inject sets a recurrent state, and --layers {self.layers} has none. "
                "Choose another --conditioning, such as pre-inject."
            )
        if "AT" in self.layout and not self.grid:
            raise InputError("An AT layer attends to regions, so --grid can't be 0.")
        is_doubled = "merge" in self.conditionings and self.join == "concatenate"
        top = self.hidden_size * (2 if is_doubled and "MO" not in self.layout else 1)
        if self.tie_weights and (self.embedding_size or self.hidden_size) != top:
            raise InputError(
                f"--tie-weights needs words as wide as the last layer, which is {top}."
            )

    @property
    def layout(self) -> list[str]:
        """Each layer's kind from the bottom up: 2ST+MO is ST, ST, MO."""
        terms = [
            re.fullmatch(r"([1-9]\d{0,3})?([A-Z]+)", term.strip())
            for term in self.layers.upper().split("+")
        ]
        if not all(terms):
            raise InputError(
                f"--layers {self.layers[:80]!r} is no layout. Join ST, CH, AT, TF and MO with +, "
                "as in ST, ST+CH+MO or 3TF."
            )
        kinds = [term[2] for term in terms if term for _ in range(int(term[1] or 1))]
        if len(kinds) > MAX_LAYERS:
            raise InputError(f"--layers has {len(kinds):,} layers. The limit is {MAX_LAYERS}.")
        if set(kinds) <= {"CH", "AT", "MO"} or kinds != sorted(
            kinds, key=lambda kind: kind == "MO"
        ):
            raise InputError(
                f"--layers {self.layers} needs an ST or TF layer, and its MO layers last, "
                "as in ST+CH+MO."
            )
        if kinds[0] == "AT":
            raise InputError(f"--layers {self.layers}: AT needs a layer under it, as in ST+AT.")
        return kinds

    @property
    def is_pretrained(self) -> bool:
        return is_pretrained(self.decoder)

    @property
    def wanted_grid(self) -> int:
        """0 for a decoder that needs no regions."""
        return self.grid if self.is_pretrained or {"AT", "TF"} & set(self.layout) else 0

    @property
    def hidden_layout(self) -> list[str]:
        return [kind for kind in self.layout if kind != "MO"]

    @property
    def conditionings(self) -> list[Conditioning]:
        named = {name.strip() for name in self.conditioning.lower().split("+")}
        known = get_args(Conditioning)
        if not named <= set(known):
            raise InputError(
                f"--conditioning must be one of {', '.join(known)}, or several joined with +, "
                f"not {self.conditioning[:80]!r}."
            )
        return [name for name in known if name in named]


@dataclass(frozen=True)
class DropoutConfig:
    """The shares of values that training hides."""

    dropout: float = 0.5
    """On each layer's output. Each of a TF layer's three branches gets a third of it."""
    feature_dropout: float = 0.5
    """On the image's features."""
    input_dropout: float = 0.0
    """On the words' vectors."""

    def __post_init__(self) -> None:
        for name, rate in vars(self).items():
            check_range(f"--{name.replace('_', '-')}", rate, 0, 0.95)

    @property
    def vector_dropout(self) -> float:
        return self.feature_dropout


@dataclass(frozen=True)
class TopicDropout(DropoutConfig):
    """For a decoder whose vector is its neighbours' topics. Regions keep the features' rate."""

    topic_dropout: float = 0.0

    @property
    def vector_dropout(self) -> float:
        return self.topic_dropout


@dataclass(frozen=True)
class HeadConfig:
    """The network that predicts ψ from cos and the two towers."""

    tower_output: Literal["words", "hidden"] = "hidden"
    """What a tower hands over: its mean expected word vector, or its mean top hidden layer."""
    head_size: int = 256
    """The width of the head's hidden layer."""

    def __post_init__(self) -> None:
        check_range("--head-size", self.head_size, 1, MAX_WIDTH)


def _spell_layout(kinds: list[str]) -> str:
    runs = ((kind, len(list(run))) for kind, run in groupby(kinds))
    return "+".join(f"{count if count > 1 else ''}{kind}" for kind, count in runs)
