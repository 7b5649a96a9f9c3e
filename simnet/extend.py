"""Adding your own parts. Call these in a file that you give to `--plugin`, or in your own program.

Each decorator makes a name into the value of a flag, and returns what it decorates.
"""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from data_tools.errors import InputError, check_range
from data_tools.features.files import MAX_WIDTH
from data_tools.metrics.metric import mean_over_images
from data_tools.metrics.scores import METRIC_BUILDERS
from data_tools.registry import Registry
from simnet.encoders.catalog import ENCODERS, EncoderSpec
from simnet.models.layers import Layer, LayerSpec
from simnet.models.registries import CELLS, LAYERS
from simnet.training.objectives import OBJECTIVES, Predictions

__all__ = [
    "Layer",
    "LayerSpec",
    "Predictions",
    "register_cell",
    "register_encoder",
    "register_layer",
    "register_metric",
    "register_objective",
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


def register_metric(name: str) -> Callable[[Part], Part]:
    """Register `function(caption, references) -> float`, which `evaluate` averages over images.

    A caption is a list of tokens, and the references are a list of those. Higher must be better
    if `finetune --selection-metric NAME` is to choose the epoch by it.
    """
    return _register(
        METRIC_BUILDERS, name, lambda part: lambda corpus, _: mean_over_images(name, part, corpus)
    )


def _register(
    registry: Registry[Any], name: str, entry_for: Callable[[Any], Any] = lambda part: part
) -> Callable[[Part], Part]:
    def register(part: Part) -> Part:
        registry.add(name, entry_for(part), part)
        return part

    return register
