"""Confidence, on made-up captions whose true chances are known."""

import numpy as np

from data_tools.text.vocabulary import END
from simnet.decoding.confidence import fit_chance, fit_familiarity, judge
from simnet.decoding.protocol import Decoded


def no_index(vectors, words):
    return None


def captions(generator, count):
    lengths = generator.integers(5, 12, (count, 1, 1))
    words = np.where(np.arange(12) < lengths, 7, END)
    per_word = -generator.uniform(0.2, 2, (count, 1))
    cider = per_word[:, 0] + generator.logistic(0, 0.4, count)
    return Decoded(words, per_word * (lengths[..., 0] + 1), np.ones((count, 1), bool)), cider


def test_the_chance_is_calibrated_on_new_captions():
    generator, vectors = np.random.default_rng(0), np.ones((4000, 2))
    fitted = fit_chance(vectors, (old := captions(generator, 4000))[0], no_index, old[1])
    decoded, cider = captions(generator, 4000)
    confidence = judge(fitted, no_index, vectors, decoded).confidence[:, 0]
    assert np.ptp(confidence) > 0.7
    for quarter in np.split(np.argsort(confidence), 4):
        observed = np.mean(cider[quarter] >= np.median(old[1]))
        assert abs(confidence[quarter].mean() - observed) < 0.04


def test_pictures_far_from_the_training_images_are_unfamiliar():
    generator = np.random.default_rng(0)
    kinds = generator.normal(size=(12, 64))

    def pictures(among, count):
        return kinds[generator.choice(among, count)] + generator.normal(0, 0.5, (count, 64))

    fitted = fit_familiarity(pictures(range(10), 900), pictures(range(10), 300))
    fitted["weights"], decoded = np.zeros(3), captions(generator, 200)[0]
    known, other = (
        judge(fitted, no_index, pictures(n, 200), decoded) for n in (range(10), [10, 11])
    )
    assert (known.is_familiar.mean() > 0.93, other.is_familiar.any()) == (True, False)
    assert other.confidence.max() < 0.01 < 0.45 < np.median(known.confidence)
