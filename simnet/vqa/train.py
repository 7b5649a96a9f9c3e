"""Training stacked attention. The epoch with the best validation accuracy stays."""

from collections import Counter
from functools import partial
from statistics import fmean, mode
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import logsumexp

from data_tools.io.progress import say
from data_tools.io.storage import fingerprint
from data_tools.io.tensor_files import Tensors
from data_tools.questions import QuestionSet
from data_tools.questions.table import capacity_for
from data_tools.text.batching import NO_ITEM, Capacity, take
from data_tools.text.vocabulary import SPECIAL_WORDS, Vocabulary
from simnet import runtime
from simnet.config.model import DropoutConfig
from simnet.hosts import on_all_hosts
from simnet.models.dropout import Dropout
from simnet.models.weights import with_weights
from simnet.objectives.captioning import cross_entropy
from simnet.saved.runs import RunFolder, run_once, start_run
from simnet.training.loop import fit
from simnet.training.trainer import Batch, Batches, Metrics, Task
from simnet.vqa.answerer import Answerer, AnswererDescription, RegionArray
from simnet.vqa.config import VqaTrainConfig
from simnet.vqa.data import QuestionImages, accuracies, load_images, read_questions
from simnet.vqa.network import StackedAttention

_REGIONS_FOR_STATISTICS = 20_000
_VARIANCE_FLOOR = 0.01  # of the mean variance, so that a nearly dead feature isn't blown up


@on_all_hosts
def run(config: VqaTrainConfig) -> dict[str, Any]:
    """Leave the best model in `config.out`, and return the result that run.json records."""
    precision = start_run(config)
    question_set = read_questions(config.source, "train", "val")
    images = load_images(question_set, "train", config.model, config.extraction, precision)
    seen = question_set.split("train") + question_set.split("val")
    inputs = {
        "data": fingerprint(*((q.image, q.split, q.text, q.answers) for q in seen)),
        "features": images.fingerprint,
    }

    def train(folder: RunFolder) -> dict[str, Any]:
        task = build_task(config, question_set, images, precision)
        history, _ = fit([(task, config.training)], folder)
        return {"accuracy": history.best["accuracy"], **history.facts(task.model)}

    return run_once("vqa train", config, inputs, train)


def build_task(
    config: VqaTrainConfig,
    question_set: QuestionSet,
    images: QuestionImages,
    precision: runtime.Precision,
) -> Task[StackedAttention]:
    training, validation = question_set.split("train"), question_set.split("val")
    counts = Counter(mode(question.answers) for question in training)
    answers = sorted(counts, key=lambda answer: (-counts[answer], answer))[
        : config.text.max_answers
    ]
    tokens = [config.text.tokenize(question.text) for question in training]
    vocabulary = Vocabulary.build(tokens, config.text.min_count)
    description = AnswererDescription(
        config.model, config.text, images.encoder, tuple(answers), vocabulary
    )

    classes = {answer: number for number, answer in enumerate(answers)}
    taught = [question for question in training if mode(question.answers) in classes]
    targets = np.array([classes[mode(question.answers)] for question in taught], np.int32)
    table = description.table([question.text for question in taught], images.of(taught))
    asked = description.table([question.text for question in validation], images.of(validation))
    say(
        f"{len(training):,} training and {len(validation):,} validation questions, "
        f"{len(vocabulary) - len(SPECIAL_WORDS):,} {config.text.tokens}s, {len(answers):,} answers "
        f"that cover {len(taught) / len(training):.1%} of the training questions"
    )

    def batches(generator: np.random.Generator) -> Batches:
        epoch = table.batches(config.training.batch_size, generator)
        regions = images.features.shape[1]
        every = np.tile(np.arange(regions, dtype=np.int16), (*epoch["images"].shape, 1))
        kept = generator.permuted(every, axis=2)[..., int(config.region_dropout * regions) :]
        return epoch | {"answers": take(targets, epoch["questions"]), "regions": kept}

    def validate(network: StackedAttention) -> tuple[float, Metrics]:
        given, losses = [""] * len(validation), []
        for number, row in Answerer(description, network).logits(asked, images.features):
            given[number] = answers[row.argmax()]
            # As in training, the loss is of the questions whose answer the model knows.
            if (answer := mode(validation[number].answers)) in classes:
                losses.append(float(logsumexp(row) - row[classes[answer]]))
        accuracy = float(accuracies(question_set, validation, given).mean())
        return accuracy, {"val_loss": fmean(losses or [np.nan]), "accuracy": accuracy}

    keys = images.keys[table.images] if len(images.keys) else images.keys
    network = description.new_network(config.training.seed, precision)
    return Task(
        model=with_weights(network, _statistics(images.features, np.unique(table.images))),
        images=images.features,
        batches=batches,
        layout=lambda epoch: capacity_for(epoch["words"]),
        loss=partial(_answer_loss, config.regularisation),
        validate=validate,
        save_best=partial(description.write, config.out, np.unique(keys)),
    )


def _answer_loss(
    dropout: DropoutConfig, network: StackedAttention, batch: Batch, capacity: Capacity
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    features = jax.vmap(lambda regions, kept: regions[kept])(batch["images"], batch["regions"])
    logits = network(features, batch["words"], capacity, Dropout(dropout, batch["seeds"])).logits
    targets = batch["answers"].ravel()
    losses = cross_entropy(logits.reshape(len(targets), -1), jnp.maximum(targets, 0))
    real = targets != NO_ITEM
    return jnp.where(real, losses, 0).sum(), real.sum(dtype=jnp.float32)


def _statistics(features: RegionArray, training_rows: np.ndarray) -> Tensors:
    """From evenly spaced training images, since all of them needn't fit in memory."""
    stride = -(-len(training_rows) * features.shape[1] // _REGIONS_FOR_STATISTICS)
    sample = features[training_rows[::stride]].reshape(-1, features.shape[2]).astype(np.float32)
    variance = sample.var(axis=0)
    deviation = np.sqrt(variance + (_VARIANCE_FLOOR * variance.mean() or 1))
    return {"feature_mean": sample.mean(axis=0), "feature_deviation": deviation}
