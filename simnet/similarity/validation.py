"""How well an embedding tells ψ among images that it has not seen."""

import numpy as np

from data_tools.metrics import Frequencies, PairScorer
from simnet.similarity.index import ImageTokens
from simnet.similarity.neighbours import FeatureRows

_NEAREST = 5
_RANDOM_PAIRS_PER_IMAGE = 4


def judge_embeddings(
    embeddings: dict[str, FeatureRows], captions: ImageTokens, frequencies: Frequencies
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
