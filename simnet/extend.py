"""Adding your own parts. Call these in a file that you give to `--plugin`, or in your own program.

Each decorator makes a name into the value of a flag, and returns what it decorates.
"""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from data_tools.errors import InputError, check_range
from data_tools.features.files import MAX_WIDTH
from data_tools.metrics.inputs import CaptionedImage
from data_tools.metrics.registry import register_metric, register_text_metric
from data_tools.registry import Registry
from simnet.config.ablation import AblateConfig
from simnet.config.commands import OBJECTIVE_SETTINGS, PretrainConfig
from simnet.config.settings import flag, hints_of
from simnet.encoders.catalog import ENCODERS, EncoderSpec
from simnet.models.base import Decoder, DecoderKind, DecoderSpec
from simnet.models.decoder_kinds import DECODERS
from simnet.models.layer_kinds import CELLS, LAYERS
from simnet.models.layers import Layer, LayerSpec
from simnet.models.tokenizers import Tokenizer
from simnet.objectives.captioning import OBJECTIVES, Predictions
from simnet.objectives.pretraining import PRETRAINING_OBJECTIVES
from simnet.objectives.towers import HeadSpec, PairBatch, TowerObjective
from simnet.parts.rerankers import RERANKERS, RerankedImage

__all__ = [
    "CaptionedImage",
    "Decoder",
    "DecoderSpec",
    "HeadSpec",
    "Layer",
    "LayerSpec",
    "PairBatch",
    "Predictions",
    "RerankedImage",
    "Tokenizer",
    "register_cell",
    "register_decoder",
    "register_encoder",
    "register_layer",
    "register_metric",
    "register_objective",
    "register_pretraining",
    "register_reranker",
    "register_text_metric",
]

Part = TypeVar("Part", bound=Callable[..., Any])


def register_cell(name: str) -> Callable[[Part], Part]:
    """Make a subclass of `Layer` a kind of ST layer, for `--cell NAME`."""
    return _register(CELLS, name)


def register_layer(name: str) -> Callable[[Part], Part]:
    """Make a subclass of `Layer` a part of layouts, as in `--layers ST+NAME`.

    The name has capital letters only.
    """
    if not re.fullmatch("[A-Z]+", name) or name == "MO":
        raise InputError(f"A layer's name must be capital letters other than MO, not {name!r}.")
    return _register(LAYERS, name)


def register_objective(name: str) -> Callable[[Part], Part]:
    """Register a function from `Predictions` to a loss for each token, for `finetune --objective`.

    JAX compiles and differentiates it. Training lowers its mean over the real tokens.
    """
    return _register(OBJECTIVES, name)


def register_pretraining(name: str, *, settings: type | None = None) -> Callable[[Part], Part]:
    """Make an `nnx.Module` an objective for the towers, for `pretrain --objective NAME`.

    Define `__init__(self, spec: HeadSpec, rngs)`, and `loss(self, pairs: PairBatch)`, which returns
    a loss for each pair. `settings` is a frozen dataclass with defaults. Its fields become flags.
    """
    others = [own for other, own in OBJECTIVE_SETTINGS.items() if other != name]
    taken = {each for kind in (PretrainConfig, AblateConfig, *others) for each in hints_of(kind)}
    for setting in taken.intersection(hints_of(settings) if settings else ()):
        raise InputError(f"There is a {flag(setting)} already. Give your setting another name.")

    def register(part: Part) -> Part:
        PRETRAINING_OBJECTIVES.add(name, TowerObjective(name, part), part)
        OBJECTIVE_SETTINGS.pop(name, None)
        OBJECTIVE_SETTINGS.update({name: settings} if settings else {})
        return part

    return register


def register_decoder(name: str, *, tokenizer: type[Tokenizer]) -> Callable[[Part], Part]:
    """Register a subclass of `Decoder`, with a subclass of `Tokenizer`, for `--decoder NAME`."""
    return _register(DECODERS, name, lambda part: DecoderKind(part, tokenizer))


def register_reranker(name: str) -> Callable[[Part], Part]:
    """Register `function(image: RerankedImage, captions) -> scores`, for `--reranker NAME`.

    The captions are the beam's, as text. Each score is added to its caption's score in the search,
    which is a log probability.
    """
    return _register(RERANKERS, name)


def register_encoder(
    name: str, *, image_size: int, width: int, version: str = "1"
) -> Callable[[Part], Part]:
    """Register any callable from images to features, for `--encoder NAME`.

    It gets a NumPy array of uint8 RGB pixels, of shape (images, image_size, image_size, 3), and
    returns an array of shape (images, width). Change `version` whenever it would give other
    features, so that models that were trained on the old ones refuse the new.
    """
    check_range("image_size", image_size, 1, 4096)
    check_range("width", width, 1, MAX_WIDTH)
    if not re.fullmatch(r"[\w.-]{1,40}", str(version)):
        raise InputError(f"An encoder's version must be like 2 or 1.1-beta, not {version!r}.")
    return _register(
        ENCODERS, name, lambda part: EncoderSpec(name, part, image_size, width, str(version))
    )


def _register(
    registry: Registry[Any], name: str, entry_for: Callable[[Any], Any] = lambda part: part
) -> Callable[[Part], Part]:
    def register(part: Part) -> Part:
        registry.add(name, entry_for(part), part)
        return part

    return register
