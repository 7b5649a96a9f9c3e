"""A whole decoder that spells captions byte by byte:

simnet finetune --plugin byte_decoder.py --decoder bytes --from-scratch
"""

import jax.numpy as jnp
from flax import nnx

from simnet.extend import Decoder, DecoderSpec, Tokenizer, register_decoder


class Bytes(Tokenizer):
    size, start, end, max_length = 258, 256, 257, 120

    def encode(self, caption):
        return list(caption.lower().encode())

    def decode(self, ids):
        return bytes(ids).decode(errors="ignore")


@register_decoder("bytes", tokenizer=Bytes)
class ByteDecoder(Decoder):
    def __init__(self, spec: DecoderSpec, rngs: nnx.Rngs):
        width = spec.config.hidden_size
        self.see = nnx.Linear(spec.feature_width, width, rngs=rngs)
        self.norm = nnx.LayerNorm(width, rngs=rngs)
        self.embed = nnx.Embed(spec.tokenizer.size, width, rngs=rngs)
        self.cell = nnx.GRUCell(2 * width, width, rngs=rngs)
        self.output = nnx.Linear(width, spec.tokenizer.size, rngs=rngs)

    def start(self, features, *, steps):
        image = self.norm(self.see(features))
        return image, jnp.tanh(image)

    def step(self, context, state, ids):
        image = context.repeat(len(ids) // len(context), axis=0)  # one row for each caption
        state, top = self.cell(state, jnp.hstack([self.embed(ids), image]))
        return state, self.output(top)
