"""Choosing on the validation images how much a model's guides and rerankers count."""

from collections.abc import Collection, Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from data_tools.features.regions import ImageFeatures
from data_tools.io.progress import say
from data_tools.metrics.rewards import Rewards
from simnet.config.decoding import Decoding
from simnet.decoding.beam import best_first, ranking, ranking_scores
from simnet.decoding.generator import IMAGES_HELPED_AT_A_TIME, CaptionGenerator
from simnet.decoding.protocol import Decoded
from simnet.models.decoder_kinds import decoder_kind
from simnet.parts.candidates import Texts
from simnet.parts.model import Model
from simnet.parts.roles import CaptionScores, Guide, Reranker
from simnet.stages.validation import Validation, Validator

# Helpers need many captions to choose from, and a bonus for each word in place of a division.
_HELPED_BEAM = {"length_penalty": 0.0, "word_bonus": 0.7}
# Each weight is tried at these multiples of its default. A guide's costs a search for each.
_OF_A_GUIDE, _OF_A_RERANKER = (0, 0.5, 1), (0, 0.125, 0.25, 0.5, 1, 2, 4)


class Tuned(NamedTuple):
    model: Model
    validation: Validation
    facts: dict[str, Any]
    """For the run's result."""


def with_best_search(model: Model, validator: Validator, left_open: Collection[str]) -> Tuned:
    """Only settings that were `left_open` change. Of equal searches, the simplest wins."""
    if not (chosen := [name for name in _weights(model) if name in left_open]):
        return Tuned(model, validator.validate(model), {})
    say("Choosing the search on the validation images")
    images, found, facts = validator.images_for(model), [], {}
    if unhelped := without_helpers(model, left_open):
        found.append((unhelped, validator.validate(unhelped)))
        facts["unhelped"] = found[0][1].scores.corpus
    if "beam_size" in left_open:
        beam = {"beam_size": decoder_kind(model.shape.decoder).helped_beam_size, **_HELPED_BEAM}
        model, chosen = model.with_search(**beam), [*chosen, *beam]
    of_rerankers = {part.RERANKING_WEIGHT for part in model.playing(Reranker).values()}
    of_guides = [name for name in _weights(model) if name in chosen and name not in of_rerankers]
    for each in _multiples(model, of_guides, _OF_A_GUIDE):
        found.append(_best_reranked(each, validator, images, of_rerankers & set(chosen)))
    metric = validator.config.comparing_metric
    model, validation = max(found, key=lambda each: each[1].scores.merit(metric))
    facts["search"] = {name: getattr(model.search, name) for name in chosen}
    return Tuned(model, validation, facts)


def without_helpers(model: Model, left_open: Collection[str]) -> Model | None:
    """None unless the model has weights in its search, and none of them was given."""
    if (weights := _weights(model)) and set(weights) <= set(left_open):
        return model.with_search(**dict.fromkeys(weights, 0.0))
    return None


def _best_reranked(
    model: Model, validator: Validator, images: ImageFeatures, names: Collection[Any]
) -> tuple[Model, Validation]:
    """One search serves all weights of the rerankers. CIDEr chooses among those."""
    rerankers = [p for p in model.search_helpers(model.search) if isinstance(p, Reranker)]
    weights = [part.RERANKING_WEIGHT for part in rerankers if part.RERANKING_WEIGHT]
    only_rerank = [n for n, p in model.playing(Reranker).items() if not isinstance(p, Guide)]
    searching = model.with_parts(**dict.fromkeys(only_rerank))
    searching = searching.with_search(**dict.fromkeys(weights, 0.0))
    generator = CaptionGenerator.of([searching], validator.precision)
    decoded = validator.decode(generator, images, Decoding(n_best=model.search.beam_size))
    texts = generator.written(decoded).captions

    at_one = model.with_search(**dict.fromkeys(weights, 1.0))
    opinions = _opinions(at_one, rerankers, validator, images, texts)
    own = np.asarray(ranking_scores(decoded, model.tokenizer.end, model.search))
    rewards = _rewards(model, validator, texts, decoded)

    def scores(each: Model) -> CaptionScores:
        factors = (getattr(each.search, part.RERANKING_WEIGHT or "", 1) for part in rerankers)
        return own + sum(f * opinion for f, opinion in zip(factors, opinions, strict=True))

    def mean_reward(each: Model) -> float:
        return np.take_along_axis(rewards, ranking(decoded, scores(each))[:, :1], axis=1).mean()

    chosen = [name for name in weights if name in names]
    best = max(_multiples(model, chosen, _OF_A_RERANKER), key=mean_reward)
    first = Decoded(*(part[:, :1] for part in best_first(decoded, scores(best))))
    return best, validator.scored(generator, images, first)


def _opinions(
    model: Model,
    rerankers: Collection[Reranker],
    validator: Validator,
    images: ImageFeatures,
    texts: Texts,
) -> list[CaptionScores]:
    paths, groups = [example.path for example in validator.data.validation], []
    for start in range(0, len(paths), IMAGES_HELPED_AT_A_TIME):
        rows = slice(start, start + IMAGES_HELPED_AT_A_TIME)
        seen = model.see(images.take(rows), paths[rows])
        groups.append([part.rerank(seen, texts[rows], model.search) for part in rerankers])
    return [np.concatenate(each) for each in zip(*groups, strict=True)]


def _rewards(model: Model, validator: Validator, texts: Texts, decoded: Decoded) -> CaptionScores:
    words = [model.text.tokenize(caption) for own in texts for caption in own]
    owners = np.arange(len(texts)).repeat(len(texts[0])).tolist()
    reward = Rewards(validator.data.validation_captions.words)
    return reward(owners, words, decoded.finished.ravel().tolist()).reshape(len(texts), -1)


def _weights(model: Model) -> list[str]:
    return [name for part in model.search_helpers(model.search) for name in part.SEARCH_WEIGHTS]


def _multiples(model: Model, names: list[str], factors: tuple[float, ...]) -> Iterator[Model]:
    choices = (dict.fromkeys(f * getattr(model.search, name) for f in factors) for name in names)
    for values in product(*choices):
        yield model.with_search(**dict(zip(names, values, strict=True)))
