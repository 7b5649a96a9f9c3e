"""The model that a run begins with: a new one, or what it keeps of the one that --init names."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float32

from data_tools.datasets.findings import enumerate_cases
from data_tools.errors import InputError
from data_tools.io.progress import say
from data_tools.io.storage import fingerprint
from data_tools.io.tensor_files import checksum
from data_tools.metrics.registry import REGISTRY as METRICS
from data_tools.registry import Registry
from data_tools.text.vocabulary import SPECIAL_WORDS
from data_tools.text.word_vectors import read_word_vectors
from simnet.config.commands import FinetuneConfig, PretrainConfig, RunConfig
from simnet.config.model import ModelConfig
from simnet.config.settings import flag, settings_of
from simnet.encoders.catalog import ENCODERS
from simnet.encoders.vit_configs import find_encoder, is_vit_name
from simnet.models.decoder_kinds import DECODERS, decoder_kind
from simnet.models.layer_kinds import CELLS, LAYERS
from simnet.models.tokenizers import Tokenizer, WordTokenizer
from simnet.objectives.captioning import OBJECTIVES
from simnet.objectives.pretraining import PRETRAINING_OBJECTIVES
from simnet.parts.model import CAPTIONER, PRETRAINED, Model, RegionShape
from simnet.parts.rerankers import RERANKERS
from simnet.training.data import TrainingData
from simnet.training.start import Start

WordVectors = dict[str, Float32[np.ndarray, " width"]]


def first_model(config: RunConfig, data: TrainingData, init: Model | None = None) -> Start:
    tokenizer = decoder_kind(config.model.decoder).tokenizer.fit(
        data.training_set.captions, data.text
    )
    is_trained = bool(init and init.weights)
    if init and isinstance(config, FinetuneConfig) and init.shape.decoder == config.model.decoder:
        tokenizer = _continued(init, tokenizer, config)
    vectors = _word_vectors(config, data, tokenizer)
    model = Model(
        kind=CAPTIONER if isinstance(config, FinetuneConfig) else PRETRAINED,
        encoder=data.encoder,
        shape=_shape(config, vectors, is_trained),
        text=data.text,
        tokenizer=tokenizer,
        parts=data.parts,
        regions=None if data.regions is None else RegionShape(*data.regions.shape[1:]),
        region_encoder=data.region_encoder,
        trained_on=data.trained_on,
        is_finished=False,
    )
    inputs: dict[str, str | None] = {
        **data.fingerprints(),
        "plug-in code": plugin_code(config),
        "word vectors": checksum(vectors) if vectors else None,
    }
    if init:
        model = _with_inherited(model, init)
    if not init or init.checksum:  # a stopped run's own copy of it needs no check
        inputs["starting model"] = fingerprint(init.checksum, tokenizer.inventory) if init else None
    by_id = {int(tokenizer.id_of(word) or 0): vector for word, vector in vectors.items()}
    is_frozen = config.words.freeze_embedding and (bool(vectors) or is_trained)
    return Start(model, by_id, is_frozen, inputs)


def plugin_code(config: RunConfig) -> str | None:
    """A fingerprint of the plug-ins that a run uses. A name that is unknown is refused."""
    used: list[tuple[Registry[Any], str]] = [(LAYERS, kind) for kind in config.model.hidden_layout]
    used.append((CELLS, config.model.cell))
    if (encoder := config.extraction.encoder) and not is_vit_name(encoder):
        used.append((ENCODERS, find_encoder(encoder).name))
    more: list[tuple[Registry[Any], str]] = []
    if not config.model.is_pretrained:
        more.append((DECODERS, config.model.decoder))
    if isinstance(config, FinetuneConfig):
        used += [(OBJECTIVES, config.objective), (METRICS, config.comparing_metric)]
        more += [(RERANKERS, name) for name in config.reranker]
    if isinstance(config, PretrainConfig):
        more += [(PRETRAINING_OBJECTIVES, name) for name in config.objective.split("+")]
    for registry, name in used + more:
        registry[name]
    code = [registry.code.get(name) for registry, name in used]
    code += [registry.code[name] for registry, name in more if name in registry.code]
    return fingerprint(code) if any(code) else None


def check_fits(config: FinetuneConfig, init: Model) -> None:
    """Refuse settings that the starting model can't follow."""
    ours = settings_of(config)
    theirs = (settings_of(init.shape) if init.weights else {}) | {"tokens": init.text.tokens}
    for name, value in theirs.items():
        if ours[name] != value:
            raise InputError(
                f"The model in {init.folder} has {flag(name)} {value}, but this run has "
                f"{flag(name)} {ours[name]}. Leave the flag out, or start --from-scratch."
            )
    for name, value in init.input_source.settings().items() if init.input_source else ():
        if ours[name] not in (value, "distilled"):
            raise InputError(
                f"The model in {init.folder} brings its own {init.reads}, so leave {flag(name)} "
                "out. For a plain search, add --guidance 0 --consensus 0 --judge-weight 0."
            )
    if config.adapt and init.kind != CAPTIONER:
        raise InputError("--adapt needs a finished captioner as --init. Leave the flag out.")


def _with_inherited(model: Model, init: Model) -> Model:
    if init.weights:
        init.decoder("float32")  # this checks the weights' shapes
    return replace(
        model,
        weights=init.weights,
        encoder_weights=init.encoder_weights,
        parts={**init.inherited_parts, **model.parts},
        reads=init.reads,
    )


def _continued(init: Model, fitted: Tokenizer, config: FinetuneConfig) -> Tokenizer:
    theirs, continued = init.tokenizer, init.tokenizer.continued(fitted)
    new = [continued.spell(token) for token in range(theirs.size, continued.size)]
    if config.extend_vocabulary or init.text.tokenizer_version != config.text.tokenizer_version:
        say(f"{init.folder} has {theirs.size:,} tokens, and gains {len(new):,}")
    elif new:
        raise InputError(
            f"The model in {init.folder} has a vocabulary of {theirs.size:,} tokens, but this data "
            f"gives another of {fitted.size:,}, with new ones: {enumerate_cases(new, most=5)}. "
            "Add --extend-vocabulary, or start --from-scratch."
        )
    return continued


def _shape(config: RunConfig, vectors: WordVectors, is_trained: bool) -> ModelConfig:
    """A new decoder's words are as wide as any given vectors."""
    if not vectors:
        return config.model
    shape, width = config.model, len(next(iter(vectors.values())))
    expected = shape.embedding_size or (shape.hidden_size if is_trained else width)
    if width != expected:
        raise InputError(
            f"{config.words.word_vectors} has vectors {width} wide, but the model's "
            f"--embedding-size is {expected}. Make them equal."
        )
    return shape if is_trained else replace(shape, embedding_size=width)


def _word_vectors(config: RunConfig, data: TrainingData, tokenizer: Tokenizer) -> WordVectors:
    if (path := config.words.word_vectors) is None:
        return {}
    if not isinstance(tokenizer, WordTokenizer):
        raise InputError(f"--decoder {config.model.decoder} takes no --word-vectors.")
    words = tokenizer.vocabulary.words[len(SPECIAL_WORDS) :]
    vectors = read_word_vectors(path.expanduser(), words)
    if not vectors:
        raise InputError(f"{path} has none of the vocabulary's words, such as {words[0]!r}.")
    used = [word for image in data.training_set.captions.words for text in image for word in text]
    text_share = sum(word in vectors for word in used) / len(used)
    say(
        f"{path} covers {len(vectors):,} of {len(words):,} words "
        f"({len(vectors) / len(words):.1%}), and {text_share:.1%} of the training text"
    )
    return vectors
