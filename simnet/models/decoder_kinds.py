"""The kinds of decoder, by name."""

from data_tools.registry import Registry
from simnet.config.model import BUILT_IN_DECODER, ModelConfig
from simnet.models.base import DecoderKind
from simnet.models.decoder import LayeredDecoder
from simnet.models.first_weights import first_weights
from simnet.models.layer_kinds import CELLS, LAYERS
from simnet.models.tokenizers import WordTokenizer

DECODERS = Registry[DecoderKind](
    "decoder",
    {BUILT_IN_DECODER: DecoderKind(LayeredDecoder.from_spec, WordTokenizer, first_weights)},
)


def check_registered(config: ModelConfig) -> None:
    """Name any piece of the decoder that no one has registered."""
    DECODERS[config.decoder]
    CELLS[config.cell]
    for kind in config.hidden_layout:
        LAYERS[kind]
