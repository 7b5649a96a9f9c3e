"""The graph from one image's features to its caption: the parts, the decoder and the search."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jax import Array

from data_tools.errors import InputError
from data_tools.features.regions import ImageFeatures
from simnet.config.decoding import BeamConfig
from simnet.decoding.beam import BeamSearch, best_first, ranking_scores
from simnet.encoders.onnx.graphs import convert
from simnet.models.key_value_cache import without_loops
from simnet.models.tokenizers import WordTokenizer
from simnet.parts.candidates import Tokens
from simnet.parts.confidence import Confidence, Written, uncalibrated
from simnet.parts.model import Model
from simnet.parts.roles import Evidence, Guide, Reranker

OUTPUTS = ("ids", "log_probability", "finished", "confidence", "is_familiar")


def check_traceable(model: Model) -> None:
    if not isinstance(model.tokenizer, WordTokenizer):
        other = "--format transformers" if model.shape.is_pretrained else "--format simnet"
        raise InputError(
            f"The decoder {model.shape.decoder} can't be exported to ONNX, since its tokens are "
            f"no list of words or characters. Use {other}."
        )
    for name, part in model.parts.items():
        if not part.IS_TRACEABLE:
            raise InputError(
                f"The model's part {name} can't be exported to ONNX, since a {part.KIND} runs "
                "only in Python. Train the model without it, or use --format simnet."
            )


def write_search(model: Model, file: Path) -> None:
    inputs = {"vectors": np.ones((1, model.encoder.width), np.float32)}
    if regions := model.regions:
        inputs["regions"] = np.ones((1, regions.count, regions.width), np.float32)
    # It is traced before the converter replaces JAX's functions, some of which then differ.
    traced = jax.make_jaxpr(_captioning(model))(*inputs.values())
    convert(jax.extend.core.jaxpr_as_fun(traced), inputs, OUTPUTS, file)


def _captioning(model: Model) -> Callable[..., list[Any]]:
    tokenizer, search = model.tokenizer, model.search
    decoder, helpers = model.decoder("float32").for_search(), model.search_helpers(search)
    beam = BeamConfig(search.beam_size, search.length_penalty, search.word_bonus)

    def caption(vectors: Array, regions: Array | None = None) -> list[Any]:
        features = ImageFeatures(vectors, regions)
        images = model.see(features)
        guides = (
            part.guide(images, tokenizer, search) for part in helpers if isinstance(part, Guide)
        )
        guidance = [each for each in guides if each]
        rules = tuple(each.rule for each in guidance)
        arrays = [each.by_image for each in guidance], [each.shared for each in guidance]
        context, state = decoder.start(
            model.decoder_input(features), steps=tokenizer.max_length + 1
        )
        decoded = BeamSearch(tokenizer.special, tokenizer.max_length, beam, rules)(
            decoder, context, without_loops(state), *jax.tree.map(jnp.asarray, arrays)
        )
        scores = ranking_scores(decoded, tokenizer.end, search)
        for part in helpers:
            if isinstance(part, Reranker):
                scores += part.rerank(images, Tokens(decoded.ids, tokenizer), search)
        ids, total, finished = (each[:, :1] for each in best_first(decoded, scores))
        columns: Any = Tokens(ids, tokenizer), total, (ids != tokenizer.end).sum(axis=2)
        written = Written(*columns)
        judgement = uncalibrated(written)
        for confidence in model.playing(Confidence).values():
            judgement = confidence.judge(images, written, model.playing(Evidence))
        best = (each[:, 0] for each in (ids, total, finished, judgement.confidence))
        return [*best, judgement.is_familiar]

    return caption
