"""Confidence, on made-up captions whose true chances are known."""

import numpy as np
import pytest

from data_tools.quadruples.clustering import unit_length
from simnet.parts.confidence import Confidence, Written
from simnet.parts.prototypes import Prototypes
from simnet.parts.roles import Images


def seen(vectors):
    return Images(vectors, vectors, [None] * len(vectors), vectors.__getitem__)


def captions(generator, count):
    lengths, per_word = (
        generator.integers(5, 12, (count, 1)),
        -generator.uniform(0.2, 2, (count, 1)),
    )
    cider = per_word[:, 0] + generator.logistic(0, 0.4, count)
    return Written([["text"]] * count, per_word * (lengths + 1), lengths), cider


def test_the_chance_is_calibrated_on_new_captions():
    generator, vectors = np.random.default_rng(0), np.ones((4000, 2))
    fitted = Confidence.fit(
        seen(vectors), (old := captions(generator, 4000))[0], {}, old[1] >= np.median(old[1])
    )
    decoded, cider = captions(generator, 4000)
    confidence = fitted.judge(seen(vectors), decoded, {}).confidence[:, 0]
    assert np.ptp(confidence) > 0.7
    for quarter in np.split(np.argsort(confidence), 4):
        observed = np.mean(cider[quarter] >= np.median(old[1]))
        assert abs(confidence[quarter].mean() - observed) < 0.04


def test_pictures_far_from_the_training_images_are_unfamiliar():
    generator = np.random.default_rng(0)
    kinds = generator.normal(size=(12, 64))

    def pictures(among, count):
        return kinds[generator.choice(among, count)] + generator.normal(0, 0.5, (count, 64))

    undecided = Confidence({"evidence": []}, {"weights": np.zeros(3)})
    fitted = undecided.with_familiarity(pictures(range(10), 900), pictures(range(10), 300))
    decoded = captions(generator, 200)[0]
    known, other = (
        fitted.judge(seen(pictures(n, 200)), decoded, {}) for n in (range(10), [10, 11])
    )
    assert (known.is_familiar.mean() > 0.93, other.is_familiar.any()) == (True, False)
    assert other.confidence.max() < 0.01 < 0.45 < np.median(known.confidence)


@pytest.mark.parametrize(("distinct", "most"), [(4, 9), (5, 9), (33, 64), (300, 64), (300, 512)])
def test_no_prototype_is_one_vector_however_often_that_is_repeated(distinct, most):
    rows = unit_length(np.random.default_rng(distinct).normal(size=(distinct, 200)))
    found = Prototypes.fit(np.repeat(rows, 6, axis=0), most)
    assert found.members.sum() == (distinct if distinct >= 5 else 0)
    assert (found.members >= 5).all()
    assert (found.directions @ rows.T < 0.8).all()
