"""Pretraining without towers: an embedding that is fitted to ψ in closed form, and its index."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from data_tools.errors import InputError
from data_tools.io.progress import say
from data_tools.metrics import Frequencies, PairScorer
from data_tools.quadruples.building import TokenisedCaptions
from simnet.models.tokenizers import ImageCaptions
from simnet.objectives.protocol import Pretraining
from simnet.parts.model import Model
from simnet.parts.roles import Vectors
from simnet.retrieval.index import NeighbourIndex
from simnet.retrieval.neighbours import embed
from simnet.training.start import Start

_MOST_VALIDATION_IMAGES = 2000
_NEAREST = 5
_RANDOM_PAIRS_PER_IMAGE = 4


class EmbeddingObjective:
    """The decoder then reads the words of an image's neighbours, in place of its features."""

    trains_towers = False

    def fit(self, run: Pretraining, start: Start) -> tuple[Model, dict[str, Any]]:
        data, training, began = run.data, run.data.training_set, time.monotonic()
        if (count := data.training) < 2:
            raise InputError("--objective embedding needs two or more training images.")
        if run.config.target.shuffle_targets:
            order = np.random.default_rng(run.config.training.seed).permutation(count)
            shuffled = ([each[n] for n in order] for each in training.captions)
            training = training._replace(captions=ImageCaptions(*shuffled))
        say(f"Fitting an embedding to ψ over all pairs of {count:,} images")
        index = NeighbourIndex.fit(training, "learned", for_decoder=True)

        held_out = slice(count, count + _MOST_VALIDATION_IMAGES)
        embeddings = {
            "network": index.embed(data.vectors[held_out]),
            "cos": embed(data.vectors[held_out], index.arrays["mean"], None),
        }
        frequencies = Frequencies.count(training.captions.words)
        result: Any = judge_embeddings(embeddings, data.captions.words[held_out], frequencies)
        if run.quadruples is None:  # no training follows, so this is the run's one epoch
            _record_epoch(run, result["errors"]["network"])
        result |= {"best_epoch": 1, "training_pairs": count * (count - 1) // 2}
        result["seconds"] = round(time.monotonic() - began, 1)
        return replace(start.model.with_parts(index=index), reads="index"), result


def _record_epoch(run: Pretraining, errors: dict[str, float]) -> None:
    row = {"epoch": 1, "val_loss": errors["all"], "val_error": errors["all"], "val_errors": errors}
    run.folder.write_metrics([row])
    if run.on_epoch:
        run.on_epoch(row)


def judge_embeddings(
    embeddings: dict[str, Vectors], captions: TokenisedCaptions, frequencies: Frequencies
) -> dict[str, object]:
    """For each embedding and for `mean`, which knows nothing: figures of ψ's CIDEr.

    `errors` is the mean squared error on random pairs, after the best straight line from the
    embedding's products. `nearest` is the mean ψ between an image and its five nearest.
    """
    count, scorer = len(captions), PairScorer(captions, frequencies)
    if count < 2:
        undefined = dict.fromkeys([*embeddings, "mean"])
        errors_of_none = {name: {"all": None} for name in undefined}
        return {"validation_pairs": 0, "errors": errors_of_none, "nearest": undefined}
    first = np.arange(count).repeat(_RANDOM_PAIRS_PER_IMAGE)
    second = (first + np.random.default_rng(0).integers(1, count, len(first))) % count
    psi = scorer.score(np.stack([first, second], axis=1))[:, -1].astype(np.float64)
    errors, nearest, most = {}, {}, min(_NEAREST, count - 1)
    for name, vectors in embeddings.items():
        products = vectors @ vectors.T
        line = np.stack([products[first, second], np.ones(len(psi))], axis=1)
        errors[name] = float(np.square(line @ np.linalg.lstsq(line, psi)[0] - psi).mean())
        np.fill_diagonal(products, -np.inf)
        found = np.argpartition(-products, most - 1)[:, :most].ravel()
        pairs = np.stack([np.arange(count).repeat(most), found], axis=1)
        nearest[name] = float(scorer.score(pairs)[:, -1].mean())
    errors["mean"], nearest["mean"] = float(psi.var()), float(psi.mean())
    by_metric = {name: {"all": error, "CIDEr": error} for name, error in errors.items()}
    return {"validation_pairs": len(psi), "errors": by_metric, "nearest": nearest}
