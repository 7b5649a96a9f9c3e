"""Stacked attention (Yang et al., 2016): a question's vector looks at an image's regions in hops.

Questions come grouped by image, so that the costly work on the regions is done once for them all.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from data_tools.text.batching import Capacity
from simnet.models.decoder import Statistic
from simnet.models.dropout import NO_DROPOUT, Dropout
from simnet.models.kernels.linear import Linear, matmul, uniform
from simnet.models.kernels.packing import pack
from simnet.runtime import Precision
from simnet.vqa.config import AttentionConfig
from simnet.vqa.question_models import QUESTION_MODELS

Regions = Float[Array, "images regions width"]
Queries = Float[Array, "images questions width"]
Weights = Float[Array, "images questions regions"]

# Near 0, tanh is linear, and the softmax cancels the question. So a hop starts where tanh bends.
_GAIN = 3.0


class Reply(NamedTuple):
    logits: Float[Array, "images questions answers"]
    attention: tuple[Weights, ...]
    """One for each hop."""


class Hop(nnx.Module):
    """p = softmax(w · tanh(W_I v + W_Q u + b)) over the regions v."""

    def __init__(self, width: int, inner: int, precision: Precision, rngs: nnx.Rngs) -> None:
        self.region = nnx.Param(_GAIN * uniform(rngs, width, inner))
        self.query = Linear(width, inner, precision, rngs)
        self.query.kernel[...] *= _GAIN
        self.score = nnx.Param(uniform(rngs, inner, 1)[:, 0])
        self.precision = precision

    def __call__(self, regions: Regions, queries: Queries) -> Weights:
        keys = matmul(_flat(regions), self.region[...], self.precision)
        keys = keys.reshape(len(regions), 1, -1, keys.shape[1])
        asked = self.query(_flat(queries)).reshape(len(regions), -1, 1, keys.shape[-1])
        return jax.nn.softmax(jnp.tanh(keys + asked) @ self.score[...])


class StackedAttention(nnx.Module):
    """v = tanh(W f + b), then u ← u + Σ p v in each hop, and softmax(W u + b) over the answers."""

    def __init__(
        self,
        config: AttentionConfig,
        feature_width: int,
        vocabulary_size: int,
        answer_count: int,
        rngs: nnx.Rngs,
        precision: Precision = "float32",
    ) -> None:
        self.config = config
        width, word_width = config.hidden_size, config.embedding_size
        vectors = jax.random.normal(rngs.params(), (vocabulary_size, word_width))
        self.embedding = nnx.Param(vectors)
        self.question = QUESTION_MODELS[config.question_model](word_width, width, precision, rngs)
        self.answers = Linear(width, answer_count, precision, rngs)
        if not config.blind:
            self.feature_mean = Statistic(jnp.zeros(feature_width))
            self.feature_deviation = Statistic(jnp.ones(feature_width))
            self.image = Linear(feature_width, width, precision, rngs)
        self.hops = nnx.List(
            [Hop(width, config.attention_size, precision, rngs) for _ in range(config.hops)]
        )

    def __call__(
        self,
        features: Float[Array, "images regions features"],
        words: Int[Array, "images questions steps"],
        capacity: Capacity,
        dropout: Dropout = NO_DROPOUT,
    ) -> Reply:
        """`words` has rows of `Vocabulary.encode`, and `dropout` a seed for each image."""
        images, questions, _ = words.shape
        question_dropout = _for_parts(dropout.fork(0), images, questions)
        queries = self._read(_flat(words), capacity, question_dropout).reshape(
            images, questions, -1
        )
        attention = []
        if not self.config.blind:
            regions = self._project(features, dropout.fork(1))
            if not self.hops:
                queries += regions.mean(axis=1, keepdims=True)
            for hop in self.hops:
                attention.append(hop(regions, queries))
                queries += attention[-1] @ regions
        logits = self.answers(question_dropout.drop(_flat(queries), dropout.rates.dropout))
        return Reply(logits.reshape(images, questions, -1), tuple(attention))

    def _read(
        self, words: Int[Array, "rows steps"], capacity: Capacity, dropout: Dropout
    ) -> Float[Array, "rows width"]:
        packing = pack(words, capacity)
        vectors = self.embedding[packing.distinct_inputs[packing.input_places]]
        dropout = dropout.take(packing.row).fork(packing.step)
        return self.question(dropout.drop(vectors, dropout.rates.input_dropout), packing)

    def _project(
        self, features: Float[Array, "images regions features"], dropout: Dropout
    ) -> Regions:
        images, regions, _ = features.shape
        centred = _flat(features).astype(jnp.float32) - self.feature_mean[...][None, :]
        standard = centred / self.feature_deviation[...][None, :]
        standard = _for_parts(dropout, images, regions).drop(
            standard, dropout.rates.feature_dropout
        )
        return jnp.tanh(self.image(standard)).reshape(images, regions, -1)


def _flat(grouped: Array) -> Array:
    return grouped.reshape(-1, grouped.shape[-1])


def _for_parts(dropout: Dropout, images: int, parts: int) -> Dropout:
    """From a seed for each image to one for each of its questions or regions."""
    rows = jnp.arange(images * parts)
    return dropout.take(rows // parts).fork(rows % parts)
