"""The decoder that a run starts from: a new one or a saved one, with any given word vectors."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float32

from data_tools.datasets.findings import enumerate_cases
from data_tools.errors import InputError
from data_tools.features.regions import RegionStore
from data_tools.io.progress import say, warn
from data_tools.io.storage import fingerprint
from data_tools.io.tensor_files import Tensors, checksum
from data_tools.metrics.scores import METRIC_BUILDERS
from data_tools.registry import Registry
from data_tools.text.vocabulary import NO_WORD, SPECIAL_WORDS, CaptionTable, TextConfig, Vocabulary
from data_tools.text.word_vectors import read_word_vectors
from simnet.config.commands import FinetuneConfig, RunConfig
from simnet.config.decoding import SearchConfig
from simnet.config.settings import flag, settings_of
from simnet.encoders.catalog import ENCODERS
from simnet.encoders.vit_configs import find_encoder, is_vit_name
from simnet.models.decoder import LayeredDecoder
from simnet.models.registries import CELLS, LAYERS
from simnet.models.weights import weights_of, with_weights
from simnet.runtime import Precision
from simnet.saved.decoders import DecoderDescription, RegionShape, SavedDecoder
from simnet.similarity.index import ImageTokens, NeighbourIndex
from simnet.similarity.neighbours import FeatureRows, Neighbours
from simnet.stages.training_data import TrainingData
from simnet.training.objectives import OBJECTIVES

_BLOCK, _REGIONS_FOR_STATISTICS = 4096, 20_000
_VARIANCE_FLOOR = 0.01  # of the mean variance, so that a nearly dead feature isn't blown up
# Adam moves every weight alike, so thousands of unit inputs would saturate the gates within steps.
_FEATURE_LENGTH = 6


@dataclass(frozen=True)
class DecoderInit:
    description: DecoderDescription
    weights: Tensors
    """Those that are not random."""
    vectors: dict[str, Float32[np.ndarray, " width"]]
    frozen: bool
    fingerprints: dict[str, str | None]
    index: NeighbourIndex | None
    neighbours: Neighbours | None
    """Of the training images, if the decoder reads their words."""

    @property
    def rates(self) -> dict[str, float]:
        return {"tower.embedding": 0.0} if self.frozen else {}

    def build(self, seed: int, precision: Precision) -> LayeredDecoder:
        decoder = self.description.new_decoder(seed, precision)
        weights = {name: np.array(array) for name, array in weights_of(decoder).items()}
        if self.frozen and self.vectors:
            weights["embedding"][:] = 0
        for name, given in self.weights.items():
            weights[name][tuple(map(slice, given.shape))] = given  # new words come last
        for number, word in enumerate(self.description.vocabulary.words):
            if word in self.vectors:
                weights["embedding"][number] = self.vectors[word]
        return with_weights(decoder, weights)


def plan_decoder(
    config: RunConfig,
    data: TrainingData,
    beam: SearchConfig,
    init: SavedDecoder | None = None,
    extend_vocabulary: bool = False,
) -> DecoderInit:
    vocabulary = _vocabulary(data, init, extend_vocabulary) if init else data.vocabulary
    model, vectors = config.model, _word_vectors(config, data, vocabulary)
    is_trained = bool(init and init.part("tower"))
    if vectors:
        width = len(next(iter(vectors.values())))
        expected = model.embedding_size or (model.hidden_size if is_trained else width)
        if width != expected:
            raise InputError(
                f"{config.words.word_vectors} has vectors {width} wide, but the model's "
                f"--embedding-size is {expected}. Make them equal."
            )
        model = model if is_trained else replace(model, embedding_size=width)
    frozen = config.words.freeze_embedding and (bool(vectors) or is_trained)
    if config.words.freeze_embedding and not frozen:
        warn("there are no --word-vectors to freeze, so the words' vectors are trained")

    index, neighbours, topics = None, None, init.description.topics if init else 0
    inputs = data.features[: data.training]
    if init and topics:
        index = NeighbourIndex(init.part("memory"), vocabulary)
        inputs = index.topics_of(neighbours := index.training_neighbours(inputs))
    if init and (weights := init.part("tower")):
        init.decoder("float32")  # checks the weights' shapes
    else:
        weights = _from_the_data(inputs, data.tokens[: data.training], vocabulary, config.text)
        if data.regions is not None:
            weights |= _region_statistics(data.regions, data.training)
    fingerprints = {
        "plug-in code": plugin_code(config),
        "word vectors": checksum(vectors) if vectors else None,
        "starting model": fingerprint(checksum(init.weights), vocabulary.words) if init else None,
    }
    regions = None if data.regions is None else RegionShape(*data.regions.shape[1:])
    description = DecoderDescription(
        model, config.text, data.encoder, vocabulary, beam, topics, regions
    )
    return DecoderInit(
        description, weights, vectors, frozen, data.fingerprints() | fingerprints, index, neighbours
    )


def plugin_code(config: RunConfig) -> str | None:
    """A fingerprint of the plug-ins that a run uses. A part that is missing is refused."""
    used: list[tuple[Registry[Any], Any]] = [(LAYERS, kind) for kind in config.model.hidden_layout]
    used.append((CELLS, config.model.cell))
    if (encoder := config.extraction.encoder) and not is_vit_name(encoder):
        used.append((ENCODERS, find_encoder(encoder).name))
    if isinstance(config, FinetuneConfig):
        used += [(OBJECTIVES, config.objective), (METRIC_BUILDERS, config.selection_metric)]
    code = [registry.code.get(name) for registry, name in used if name and registry[name]]
    return fingerprint(code) if any(code) else None


def check_shape(config: RunConfig, init: SavedDecoder) -> None:
    if (
        init.description.topics
        and isinstance(config, FinetuneConfig)
        and config.memory != "learned"
    ):
        raise InputError(
            f"The model in {init.folder} brings its own neighbours, so leave --memory out. "
            "For a plain search, add --guidance 0 --consensus 0."
        )
    shape = settings_of(init.description.model) if init.part("tower") else {}
    theirs = shape | {"tokens": init.description.text.tokens}
    ours = settings_of(config)
    for name, value in theirs.items():
        if ours[name] != value:
            raise InputError(
                f"The model in {init.folder} has {flag(name)} {value}, but this run has "
                f"{flag(name)} {ours[name]}. Leave the flag out, or start --from-scratch."
            )


def _vocabulary(data: TrainingData, init: SavedDecoder, extend: bool) -> Vocabulary:
    theirs, ours = init.description.vocabulary, data.vocabulary
    new = [word for word in ours.words[len(SPECIAL_WORDS) :] if word not in theirs]
    if extend:
        say(f"{init.folder} has {len(theirs) - len(SPECIAL_WORDS):,} words, and gains {len(new):,}")
        return Vocabulary((*theirs.words, *new))
    if new:
        raise InputError(
            f"The model in {init.folder} has a vocabulary of {len(theirs):,} tokens, but this data "
            f"gives another of {len(ours):,}, with new ones: {enumerate_cases(new, most=5)}. "
            "Add --extend-vocabulary, or start --from-scratch."
        )
    return theirs


def _word_vectors(
    config: RunConfig, data: TrainingData, vocabulary: Vocabulary
) -> dict[str, Float32[np.ndarray, " width"]]:
    if (path := config.words.word_vectors) is None:
        return {}
    words = vocabulary.words[len(SPECIAL_WORDS) :]
    vectors = read_word_vectors(path.expanduser(), words)
    if not vectors:
        raise InputError(f"{path} has none of the vocabulary's words, such as {words[0]!r}.")
    used = [word for image in data.tokens[: data.training] for text in image for word in text]
    text_share = sum(word in vectors for word in used) / len(used)
    say(
        f"{path} covers {len(vectors):,} of {len(words):,} words "
        f"({len(vectors) / len(words):.1%}), and {text_share:.1%} of the training text"
    )
    return vectors


def _from_the_data(
    features: FeatureRows, captions: ImageTokens, vocabulary: Vocabulary, text: TextConfig
) -> Tensors:
    """The inputs' statistics, and output biases that give each word its frequency."""
    mean, divisor = _statistics(features)
    targets = CaptionTable.build(captions, vocabulary, text).targets
    odds = np.log1p(np.bincount(targets[targets != NO_WORD], minlength=len(vocabulary)))
    return {"feature_mean": mean, "feature_divisor": divisor, "words.bias": odds - odds.mean()}


def _region_statistics(regions: RegionStore | np.ndarray, training: int) -> Tensors:
    """From evenly spaced training images, since all of them needn't fit in memory."""
    stride = -(-training * regions.shape[1] // _REGIONS_FOR_STATISTICS)
    mean, divisor = _statistics(
        regions[np.arange(0, training, stride)].reshape(-1, regions.shape[2])
    )
    return {"regions.mean": mean, "regions.divisor": divisor}


def _statistics(features: FeatureRows) -> tuple[np.ndarray, np.ndarray]:
    mean = features.mean(axis=0, dtype=np.float64)
    blocks = (features[start : start + _BLOCK] for start in range(0, len(features), _BLOCK))
    variance = sum(np.square(block - mean).sum(axis=0) for block in blocks) / len(features)
    deviation = np.sqrt(variance + (_VARIANCE_FLOOR * np.mean(variance) or 1))
    return mean, deviation * max(1, np.sqrt(len(mean)) / _FEATURE_LENGTH)
