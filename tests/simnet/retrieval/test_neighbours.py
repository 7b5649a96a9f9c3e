"""Phrase vectors against pycocoevalcap, and the closed forms against plain least squares."""

from collections import Counter, defaultdict

import numpy as np
import pytest
from pycocoevalcap.cider.cider import Cider
from scipy import sparse
from sklearn.linear_model import Ridge

from data_tools.metrics.rewards import Rewards
from data_tools.quadruples.clustering import unit_length
from data_tools.text.vocabulary import TextConfig
from simnet.models.tokenizers import ImageCaptions
from simnet.parts.candidates import as_numbers
from simnet.parts.roles import TrainingSet
from simnet.retrieval import neighbours as neighbourhood
from simnet.retrieval.distilled import DistilledIndex, reduced_rank_regression
from simnet.retrieval.index import NeighbourIndex
from simnet.retrieval.neighbours import Regression, embed
from simnet.retrieval.phrases import Phrases

WORDS = list("abcdefghijkl")


def training_set(features, words):
    texts = [[" ".join(caption) for caption in image] for image in words]
    return TrainingSet(features, features, ImageCaptions(texts, words), TextConfig(min_count=1))


def agreement_of(index, captions, expected):
    words = as_numbers(captions, index.vocabulary.numbers, len(index.vocabulary))
    return index.phrases.agreement(words.reshape(expected.shape[0], -1, words.shape[1]), expected)


@pytest.mark.parametrize("seed", range(5))
def test_a_captions_phrases_are_those_that_counting_gives(seed):
    generator = np.random.default_rng(seed)
    captions = [list(generator.choice(WORDS[: 3 + n % 5], n % 9)) for n in range(1, 60)]
    phrases, _ = Phrases.fit([[each] for each in captions[:40] if each], 1, 2)
    numbers = {word: n for n, word in enumerate(phrases.vocabulary)}
    captions += [["a", "new", "a", "new", "other"]]
    listed = [tuple(phrases.vocabulary[n] for n in row if n >= 0) for row in phrases.listed.words]
    rarity = defaultdict(
        lambda: np.log(phrases.images), zip(listed, phrases.listed.rarity, strict=True)
    )
    found = phrases.of_captions(as_numbers(captions, numbers, len(numbers)))
    for words, columns, weights in zip(captions, *found, strict=True):
        expected = {}
        for order in range(1, 5):
            counts = Counter(zip(*(words[n:] for n in range(order)), strict=False))
            norm = np.linalg.norm([count * rarity[each] for each, count in counts.items()])
            expected |= {each: rarity[each] / norm for each in counts if each in listed}
        own = {
            listed[column]: weight
            for column, weight in zip(columns, weights, strict=True)
            if column >= 0
        }
        assert own == pytest.approx(expected, abs=1e-5)
        assert weights.sum() == pytest.approx(sum(expected.values()), abs=1e-4)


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
    features = np.eye(30, dtype=np.float32)
    index = NeighbourIndex.fit(training_set(features, references), "cos")
    written = [references[(n + n % 2) % 30][0] for n in range(30)]
    found = agreement_of(index, written, index.predict_phrases(features, 1))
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
    index = NeighbourIndex.fit(training_set(features, captions), "learned", for_decoder=True)
    for queries in (features, features[:60]):  # its own data, and other data that overlaps it
        weights = index.training_neighbours(queries).mean(np.eye(150))
        is_copy = np.arange(len(queries))[:, None] % 100 == np.arange(150)[None, :] % 100
        assert not weights[is_copy].any()
        assert weights.sum(axis=1) == pytest.approx(1, abs=0.01)


def test_a_training_images_own_captions_never_reach_its_input():
    """With captions that features can't predict, any sign of them in the input is a leak."""
    generator = np.random.default_rng(6)
    features, kinds = generator.normal(size=(300, 400)).astype("f4"), generator.integers(0, 6, 300)
    captions = [[[WORDS[kind]]] for kind in kinds]
    index = NeighbourIndex.fit(training_set(features, captions), "learned", for_decoder=True)

    def share_guessed(neighbours):
        columns = [index.vocabulary.number_of(word) - len(index.vocabulary) for word in WORDS[:6]]
        return np.mean(index.describe_neighbours(neighbours)[:, columns].argmax(axis=1) == kinds)

    assert share_guessed(index.training_neighbours(features)) < 0.3
    assert share_guessed(index.neighbours(features, 128, skip_copies=True)) > 0.8


def test_learned_neighbours_ignore_features_that_captions_do_not_mention():
    generator = np.random.default_rng(3)
    kinds = np.arange(400) % 4
    features = np.hstack([np.eye(4)[kinds], generator.normal(0, 0.6, (400, 60))]).astype("f4")
    captions = [[["a", WORDS[1 + kind]]] for kind in kinds[:300]]
    choices, training = (
        [image[0] for image in captions[:4]] * 100,
        training_set(features[:300], captions),
    )
    indexes = {method: NeighbourIndex.fit(training, method) for method in ("cos", "learned")}
    indexes["distilled"] = DistilledIndex.fit(training)
    indexes["exported"] = indexes["learned"].shareable(is_read_by_decoder=False)
    right = {}
    for kind, index in indexes.items():
        agreement = agreement_of(index, choices, index.predict_phrases(features[300:], 5))
        right[kind] = np.mean(agreement.argmax(axis=1) == kinds[300:])
    assert right.pop("cos") + 0.1 < 0.95 < min(right.values())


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
    fitted = reduced_rank_regression(
        features, {"phrases": sparse.csr_array(phrases)}, np.ones(50), 1.0
    )
    predicted = features @ fitted["to_topics"] @ fitted["to_phrases"] + fitted["phrases_bias"]
    assert predicted == pytest.approx(Ridge(1.0).fit(features, phrases).predict(features), abs=2e-3)


@pytest.mark.parametrize("width", [8, 50])
def test_the_projection_is_scikit_learns_ridge_with_more_images_or_more_features(width):
    generator = np.random.default_rng(width)
    features, topics = (generator.normal(size=(20, n)).astype("f4") for n in (width, 4))
    mean = features.mean(axis=0)
    found = Regression(features, mean, topics).projection(without=np.arange(5))
    ridge = Ridge(1.5, fit_intercept=False).fit(embed(features[5:], mean, None), topics[5:])
    expected, squared = ridge.coef_.T @ ridge.coef_, np.linalg.matrix_power(found @ found.T, 2)
    np.testing.assert_allclose(squared / squared.max(), expected / expected.max(), atol=1e-4)
