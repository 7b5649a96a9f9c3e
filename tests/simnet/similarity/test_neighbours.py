"""Phrase vectors against pycocoevalcap, and the closed forms against plain least squares."""

import numpy as np
import pytest
from pycocoevalcap.cider.cider import Cider
from scipy import sparse

from data_tools.metrics.rewards import Rewards
from data_tools.quadruples.clustering import unit_length
from data_tools.text.vocabulary import Vocabulary
from simnet.similarity import neighbours as neighbourhood
from simnet.similarity.index import NeighbourIndex, build_index, distil

WORDS = list("abcdefghijkl")


def official_cider(written, references):
    texts = (
        {n: [" ".join(c) for c in image] for n, image in enumerate(side)}
        for side in (references, [[w] for w in written])
    )
    return Cider().compute_score(*texts)[1]


def test_agreement_with_one_neighbour_is_cider_where_nothing_is_clipped():
    generator = np.random.default_rng(0)
    # Equal lengths and no repeated word. Each image is there twice, so all phrases are listed.
    references = [[list(generator.permutation(WORDS)[:6]) for _ in range(3)] for _ in range(15)] * 2
    vocabulary = Vocabulary.build([WORDS], 1)
    features = np.eye(30, dtype=np.float32)
    memory = NeighbourIndex(build_index(features, references, vocabulary, "cos"), vocabulary)
    written = [references[(n + n % 2) % 30][0] for n in range(30)]
    found = memory.phrases.agreement(
        vocabulary.encode(written, 6)[:, None], memory.expect(features, 1)
    )
    assert found[:, 0] == pytest.approx(official_cider(written, references), abs=1e-4)


def test_rewards_are_cider_with_the_end_as_a_word():
    generator = np.random.default_rng(1)
    draw = lambda: list(generator.choice(WORDS[:5], generator.integers(1, 9)))  # noqa: E731
    references, written = [[draw(), draw()] for _ in range(12)], [draw() for _ in range(12)]
    finished = [number % 3 > 0 for number in range(12)]
    expected = official_cider(
        [caption + ["end"] * ends for caption, ends in zip(written, finished, strict=True)],
        [[[*caption, "end"] for caption in image] for image in references],
    )
    some = [7, 2, 7, 3]
    found = Rewards(references)(some, [written[n] for n in some], [finished[n] for n in some])
    assert found == pytest.approx(expected[some])


def test_the_projection_is_that_of_the_sum_over_all_pairs_of_the_images_left_in():
    generator = np.random.default_rng(2)
    features = unit_length(generator.normal(size=(50, 5)))
    phrases = np.maximum(features @ generator.normal(size=(5, 30)), 0).astype(np.float32)
    moments = sum(
        phrases[i] @ phrases[j] * np.outer(features[i], features[j])
        for i in range(40)
        for j in range(40)
    )
    inverse = np.linalg.inv(features[:40].T @ features[:40] + 1.5 * np.eye(5))
    topics = neighbourhood.find_topics(sparse.csr_array(phrases))
    regression = neighbourhood.Regression(features, np.zeros(5, "f4"), topics)
    projection = regression.projection(without=np.arange(40, 50))
    ours, expected = (
        np.linalg.matrix_power(projection @ projection.T, 2),
        inverse @ moments @ inverse,
    )
    assert ours / ours.max() == pytest.approx(expected / expected.max(), abs=1e-3)


def test_a_training_image_never_has_itself_or_a_copy_as_a_neighbour():
    generator = np.random.default_rng(5)
    features = generator.normal(size=(150, 20)).astype("f4")
    features[100:] = features[:50] + generator.normal(0, 0.02, (50, 20))
    captions = [[list(generator.choice(WORDS, 4))] for _ in features]
    vocabulary = Vocabulary.build([WORDS], 1)
    index = NeighbourIndex(build_index(features, captions, vocabulary, "learned", True), vocabulary)
    for queries in (features, features[:60]):  # its own data, and other data that overlaps it
        weights = index.training_neighbours(queries).mean(np.eye(150))
        is_copy = np.arange(len(queries))[:, None] % 100 == np.arange(150)[None, :] % 100
        assert not weights[is_copy].any()
        assert weights.sum(axis=1) == pytest.approx(1, abs=0.01)


def test_a_training_images_own_captions_never_reach_its_input():
    """With captions that features can't predict, any sign of them in the input is a leak."""
    generator = np.random.default_rng(6)
    features, kinds = generator.normal(size=(300, 400)).astype("f4"), generator.integers(0, 6, 300)
    vocabulary, captions = Vocabulary.build([WORDS], 1), [[[WORDS[kind]]] for kind in kinds]
    index = NeighbourIndex(build_index(features, captions, vocabulary, "learned", True), vocabulary)

    def share_guessed(neighbours):
        return np.mean(index.describe(neighbours)[:, -12:-6].argmax(axis=1) == kinds)

    assert share_guessed(index.training_neighbours(features)) < 0.3
    assert share_guessed(index.neighbours(features, 128, skip_copies=True)) > 0.8


def test_learned_neighbours_ignore_features_that_captions_do_not_mention():
    generator = np.random.default_rng(3)
    kinds = np.arange(400) % 4
    features = np.hstack([np.eye(4)[kinds], generator.normal(0, 0.6, (400, 60))]).astype("f4")
    captions = [[["a", WORDS[1 + kind]]] for kind in kinds[:300]]
    vocabulary = Vocabulary.build([WORDS], 1)
    choices = np.tile(vocabulary.encode([image[0] for image in captions[:4]], 2), (100, 1, 1))
    right = {}
    for kind in ("cos", "learned", "distilled"):
        memory = NeighbourIndex(build_index(features[:300], captions, vocabulary, kind), vocabulary)
        agreement = memory.phrases.agreement(choices, memory.expect(features[300:], 5))
        right[kind] = np.mean(agreement.argmax(axis=1) == kinds[300:])
    assert min(right["learned"], right["distilled"]) > 0.95 > right["cos"] + 0.1


def test_copies_of_a_neighbour_share_its_weight():
    first, second = np.eye(2, dtype=np.float32)
    query = unit_length((first + second)[None])[0]
    weights = neighbourhood.kriging_weights(
        query, np.array([first] * 9 + [second]), neighbourhood.Kernel(2, 1.2)
    )
    assert weights.sum() == pytest.approx(1)
    assert weights[-1] > 3 * weights[0]


def test_distillation_at_full_rank_is_ridge_regression():
    from sklearn.linear_model import Ridge

    generator = np.random.default_rng(4)
    features, phrases = generator.random((50, 6), "f4"), generator.random((50, 9), "f4")
    fitted = distil(features, sparse.csr_array(phrases), np.ones(len(features)))
    predicted = features @ fitted["to_topics"] @ fitted["to_phrases"] + fitted["bias"]
    assert predicted == pytest.approx(Ridge(1.0).fit(features, phrases).predict(features), abs=2e-3)
