"""The kinds of hidden layer, and of ST's cells, by name."""

from collections.abc import Callable
from functools import partial

from flax import nnx

from data_tools.registry import Registry
from simnet.models.attention import SoftAttention, TransformerBlock
from simnet.models.cells import GRU, LSTM
from simnet.models.layers import HiddenLayer, Layer, LayerSpec, RecurrentLayer

BuildLayer = Callable[[LayerSpec, nnx.Rngs], Layer]

CELLS = Registry[BuildLayer](
    "cell", {"lstm": partial(RecurrentLayer, LSTM), "gru": partial(RecurrentLayer, GRU)}
)
LAYERS = Registry[BuildLayer](
    "hidden layer",
    {
        "ST": lambda spec, rngs: CELLS[spec.cell](spec, rngs),
        "CH": HiddenLayer,
        "AT": SoftAttention,
        "TF": TransformerBlock,
    },
)
