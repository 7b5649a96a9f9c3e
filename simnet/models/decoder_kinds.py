"""The kinds of decoder, by name."""

from data_tools.registry import Registry
from simnet.config.model import BUILT_IN_DECODER, ModelConfig, is_pretrained
from simnet.models.base import DecoderKind
from simnet.models.decoder import LayeredDecoder
from simnet.models.first_weights import first_weights
from simnet.models.layer_kinds import CELLS, LAYERS
from simnet.models.tokenizers import WordTokenizer
from simnet.models.vlm.base_model import BaseModel
from simnet.models.vlm.decoder import VisionLanguageDecoder
from simnet.models.vlm.tokenizer import SubwordKind

DECODERS = Registry[DecoderKind](
    "decoder",
    {BUILT_IN_DECODER: DecoderKind(LayeredDecoder.from_spec, WordTokenizer, first_weights)},
)


def decoder_kind(name: str) -> DecoderKind:
    """A registered one, or that of a vision-language model's hub id or folder."""
    if not is_pretrained(name):
        return DECODERS[name]
    return DecoderKind(VisionLanguageDecoder, SubwordKind(BaseModel.find(name)), helped_beam_size=5)


def check_registered(config: ModelConfig) -> None:
    """Name any piece of the decoder that no one has registered."""
    decoder_kind(config.decoder)
    CELLS[config.cell]
    for kind in config.hidden_layout:
        LAYERS[kind]
