"""Caption a split with a model, and score that."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from data_tools.datasets import Example
from data_tools.datasets.loading import open_dataset
from data_tools.errors import InputError
from data_tools.io.progress import warn
from data_tools.text.checks import length_faults
from data_tools.text.vocabulary import MAX_LENGTH, CaptionTable
from data_tools.tokenizer import TokenUnit, tokenize
from simnet import runtime
from simnet.config.evaluation import EvaluateConfig
from simnet.config.settings import with_settings
from simnet.saved.decoders import SavedDecoder, generator_for, read_members
from simnet.saved.features import features_for
from simnet.saved.recorded import count_seen, recorded_data, training_images
from simnet.saved.runs import RUN_FILE
from simnet.stages.scoring import Evaluation, score_captions

if TYPE_CHECKING:
    from simnet.decoding.generator import Caption, CaptionGenerator, MemberFeatures


def score_model(config: EvaluateConfig, attention: bool = False) -> Evaluation:
    """Data flags that were not given take the values of the run that made the model."""
    members = read_members(config.model)
    text = members[0].description.text
    if not config.source.data and not (members[0].folder / RUN_FILE).exists():
        raise InputError(f"{members[0].folder} doesn't record its data. Name some with --data.")
    if config.extraction.skip_damaged:
        raise InputError("A split is only ever scored whole. Leave --skip-damaged out.")
    precision = runtime.start(config.runtime)
    generator = generator_for(members, precision, confidence=config.per_image)
    recorded = (recorded_data(member.folder, config.given) for member in members)
    own = {"tokens": text.tokens, "skip_damaged": False}
    configs = [with_settings(config, each | own | dict(config.given)) for each in recorded]
    config = configs[0]
    if not config.source.data and recorded_data(members[0].folder, {}).get("text"):
        raise InputError(f"{members[0].folder} was trained on text alone. Name some --data.")
    need_images = config.scoring.image_text or not all(c.extraction.features for c in configs)
    dataset = open_dataset(config.source, need_images=need_images)
    if not (examples := dataset.split(config.split)):
        raise InputError(
            f"{config.source.data} has no {config.split} split. Choose another with --split."
        )

    features, seen = [], []
    for member, each in zip(members, configs, strict=True):
        found = features_for(member, examples, each.extraction, precision)
        features.append(found.images)
        seen.append(count_seen(training_images(member), examples, found, member.folder))
    best = [captions[0] for captions in generator.generate(features, config.decoding, 0, attention)]
    captions = {example.id: caption.text for example, caption in zip(examples, best, strict=True)}
    evaluation = score_captions(captions, examples, config)
    traits: dict[str, Any] = {"perplexity": _perplexity(generator, members[0], features, examples)}
    traits |= variety(best, dataset.split("train"), config.tokens)
    most = max(seen, key=lambda count: 0.5 if count is None else count)  # unknown is worse than 0
    traits |= evaluation.traits | {"seen_in_training": most}
    return replace(evaluation, traits=traits, written=dict(zip(captions, best, strict=True)))


def _perplexity(
    generator: "CaptionGenerator",
    member: SavedDecoder,
    features: "MemberFeatures",
    examples: Sequence[Example],
) -> float:
    """For each token of the whole references, END included. Unknown words are as in training."""
    text = member.description.text
    tokens = [[text.tokenize(caption) for caption in e.captions] for e in examples]
    remedy = "train the model with a higher --max-length"
    for fault, share in length_faults(
        [c for image in tokens for c in image], text.max_length, remedy
    ):
        warn(f"in the references, {fault}: {share}")
    table = CaptionTable.build(
        tokens, member.description.vocabulary, replace(text, max_length=MAX_LENGTH)
    )
    by_length = np.argsort(table.lengths)  # a batch costs as much as its longest caption
    targets, owners = table.targets[by_length], table.images[by_length]
    total = generator.log_likelihood(features, targets, owners).sum(dtype=np.float64)
    return math.exp(-total / table.lengths.sum())


def variety(
    captions: Sequence["Caption"], training: Sequence[Example], unit: TokenUnit
) -> dict[str, float]:
    written = [tuple(tokenize(caption.text, unit)) for caption in captions]
    novel = set(written).difference(tuple(tokenize(c, unit)) for e in training for c in e.captions)
    return {
        "novel_share": sum(w in novel for w in written) / len(written) if training else math.nan,
        "distinct_share": len(set(written)) / len(written),
        "unfinished_share": sum(not caption.finished for caption in captions) / len(written),
        "words_used": len({word for caption in written for word in caption}),
    }
