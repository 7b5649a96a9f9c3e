"""Decode a split with a saved model, and score the captions."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from data_tools.datasets import Example
from data_tools.datasets.loading import open_dataset
from data_tools.datasets.results import write_results
from data_tools.errors import InputError
from data_tools.text.tokenizer import TokenUnit, tokenize
from data_tools.text.vocabulary import MAX_LENGTH, CaptionTable
from simnet import runtime
from simnet.config.commands import EvaluateConfig
from simnet.config.settings import settings_of, with_settings
from simnet.decoding.generator import Caption, CaptionGenerator, MemberFeatures
from simnet.saved.decoders import SavedDecoder, generator_for, read_members
from simnet.saved.features import features_for
from simnet.saved.resolve import recorded_data
from simnet.saved.runs import RUN_FILE
from simnet.stages.evaluate import Evaluation, evaluate_captions


def run(config: EvaluateConfig) -> Evaluation:
    members = read_members(config.model)
    if not config.source.data and not (members[0].folder / RUN_FILE).exists():
        raise InputError(f"{members[0].folder} doesn't record its data. Name some with --data.")
    precision = runtime.start(config.runtime)
    configs = [_with_recorded_data(config, member) for member in members]
    source = configs[0].source
    dataset = open_dataset(source, need_images=not all(c.extraction.features for c in configs))
    if not (examples := dataset.split(config.split)):
        raise InputError(f"{source.data} has no {config.split} split. Choose another with --split.")

    features = [
        features_for(
            member, examples, replace(own.extraction, skip_damaged=False), precision
        ).values
        for member, own in zip(members, configs, strict=True)
    ]
    generator, unit = generator_for(members, precision), members[0].description.text.tokens
    best = [captions[0] for captions in generator.generate(features, config.decoding)]
    captions = {example.id: caption.text for example, caption in zip(examples, best, strict=True)}
    if config.save_results:
        write_results(config.save_results, captions)
    evaluation = evaluate_captions(
        captions, examples, unit, source, config.scoring, config.decoding.seed
    )
    perplexity = _perplexity(generator, members[0], features, examples)
    traits = {"perplexity": perplexity, **variety(best, dataset.split("train"), unit)}
    return replace(evaluation, traits=traits)


def _with_recorded_data(config: EvaluateConfig, member: SavedDecoder) -> EvaluateConfig:
    """Flags that were left at their defaults take the training run's values."""
    defaults, given = settings_of(EvaluateConfig()), settings_of(config)
    recorded = recorded_data(member.folder, config.source.data)
    if config.source.images:
        recorded.pop("features", None)
    return with_settings(config, {n: v for n, v in recorded.items() if given[n] == defaults[n]})


def _perplexity(
    generator: CaptionGenerator,
    member: SavedDecoder,
    features: MemberFeatures,
    examples: Sequence[Example],
) -> float:
    """For each token of the whole references, END included. Unknown words are as in training."""
    text = replace(member.description.text, max_length=MAX_LENGTH)
    tokens = [[tokenize(caption, text.tokens) for caption in e.captions] for e in examples]
    table = CaptionTable.build(tokens, member.description.vocabulary, text)
    by_length = np.argsort(table.lengths)  # a batch costs as much as its longest caption
    rows = [each[table.images[by_length]] for each in features]
    total = generator.log_likelihood(rows, table.targets[by_length]).sum(dtype=np.float64)
    return math.exp(-total / table.lengths.sum())


def variety(
    captions: Sequence[Caption], training: Sequence[Example], unit: TokenUnit
) -> dict[str, float]:
    written = [tuple(tokenize(caption.text, unit)) for caption in captions]
    novel = set(written).difference(tuple(tokenize(c, unit)) for e in training for c in e.captions)
    return {
        "novel_share": sum(w in novel for w in written) / len(written) if training else math.nan,
        "distinct_share": len(set(written)) / len(written),
        "unfinished_share": sum(not caption.finished for caption in captions) / len(written),
        "words_used": len({word for caption in written for word in caption}),
    }
