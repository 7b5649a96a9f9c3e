"""Small random towers and batches."""

import jax
import numpy as np
from flax import nnx

from data_tools.features.regions import ImageFeatures
from data_tools.text.vocabulary import END, NO_WORD, TextConfig
from simnet.config.decoding import SearchConfig
from simnet.decoding.generator import CaptionGenerator
from simnet.models.decoder import LayeredDecoder
from simnet.models.tokenizers import WordTokenizer
from simnet.models.weights import weights_of, with_weights
from simnet.parts.model import CAPTIONER, EncoderRecord, Model

FEATURES, WORDS, REGIONS = 5, 11, (4, 3)


def randomised(build, seed=0, scale=0.5):
    """Every weight is random, so that no zero bias can hide a fault."""
    empty, generator = jax.eval_shape(build), np.random.default_rng(seed)
    weights = {
        name: generator.normal(0, scale, like.shape) + 3.0 * name.endswith(("deviation", "divisor"))
        for name, like in weights_of(empty).items()
    }
    return with_weights(empty, jax.device_put(jax.tree.map(np.float32, weights)))


def random_decoder(config, seed=0, words=WORDS, precision="float32", scale=0.5, regions=True):
    width = REGIONS[1] * regions
    return randomised(
        lambda: LayeredDecoder(config, FEATURES, words, nnx.Rngs(0), precision, False, width),
        seed,
        scale,
    )


def random_batch(rows, seed=0, steps=7):
    """Captions of every length, among them empty rows and ones that were cut."""
    generator = np.random.default_rng(seed)
    targets = generator.integers(2, WORDS, (rows, steps), dtype=np.int32)
    for row, length in zip(targets, generator.permutation(rows) % (steps + 1), strict=True):
        row[length:] = NO_WORD
        if 0 < length < steps:
            row[length - 1] = END
    return generator.normal(size=(rows, FEATURES)).astype(np.float32), targets


def random_images(count, seed=0):
    generator = np.random.default_rng(seed)
    shapes = (count, FEATURES), (count, *REGIONS)
    return ImageFeatures(*(3 * generator.normal(size=shape).astype("f4") for shape in shapes))


def generator_of(decoders, vocabulary, max_length, search=None, dangling=(), **parts):
    text = TextConfig(max_length=max_length)
    tokenizer = WordTokenizer(text, vocabulary, frozenset(dangling))
    about = CAPTIONER, EncoderRecord(None, None, FEATURES), decoders[0].config, text, tokenizer
    model = Model(*about, parts=parts, search=search or SearchConfig())
    return CaptionGenerator([model] * len(decoders), decoders)
