import numpy as np
import pytest

from data_tools.errors import InputError
from data_tools.metrics import Frequencies, PairScorer, score

TWO_IMAGES = [[["a", "dog", "runs", "fast"]], [["two", "kids"]]]


def scorer_of(images):
    return PairScorer(images, Frequencies.count(images))


@pytest.mark.parametrize("seed", range(3))
def test_psi_is_symmetric_in_range_and_the_same_in_any_batch(random_captions, seed):
    scorer = scorer_of(random_captions(seed, images=30))
    pairs = np.random.default_rng(seed).integers(30, size=(600, 2))
    psi = scorer.score(pairs)
    assert (psi.shape, psi.dtype) == ((600, 7), np.float32)
    assert 0 <= psi.min() < psi.max() <= 1
    np.testing.assert_array_equal(scorer.score(pairs[:, ::-1]), psi)
    np.testing.assert_array_equal(scorer.score(pairs[::-7].astype(np.uint8)), psi[::-7])


def test_psi_is_the_mean_of_single_captions_scores(random_captions):
    first, second = images = random_captions(0, images=30)[:2]
    owners = np.repeat([0, 1], [len(first), len(second)])
    terms = scorer_of(images).score_captions(np.arange(len(owners)), 1 - owners)
    both_ways = terms[owners == 0].mean(axis=0) + terms[owners == 1].mean(axis=0)
    np.testing.assert_allclose(scorer_of(images).score([[0, 1]])[0], both_ways / 2, atol=1e-6)


def test_both_directions_weigh_the_same_whatever_the_numbers_of_captions():
    images = [[["a", "dog"]], [["a", "dog"], ["two", "kids"], ["red", "car"]]]
    assert scorer_of(images).score([[0, 1]])[0, 0] == pytest.approx((1 + 1 / 3) / 2)


def test_an_image_with_one_caption_is_wholly_like_itself():
    np.testing.assert_allclose(
        scorer_of(TWO_IMAGES).score([[0, 0], [0, 1]]).T, [[1, 0]] * 7, atol=1e-6
    )


def test_psi_has_no_paraphrases():
    texts = ["near", "next to"]
    assert score({0: texts[0]}, {0: texts[1:]}, metrics=["METEOR"]).corpus["METEOR"] > 0
    assert scorer_of([[text.split()] for text in texts]).score([[0, 1]])[0, 4] == 0


def test_psi_matches_synonyms_only_in_english():
    def meteor(*others):
        images = [[["gift"]], [["talent"]], *([text.split()] for text in others)]
        return scorer_of(images).score([[0, 1]])[0, 4]

    assert meteor("the children play in the garden") > 0
    assert meteor("die kinder spielen draußen im garten") == 0


def test_no_pairs_give_no_rows():
    assert scorer_of(TWO_IMAGES).score(np.empty((0, 2), int)).shape == (0, 7)


@pytest.mark.parametrize("pairs", [[0, 1], [[0.0, 1.0]], [[0, 2]], [[-1, 0]], [[0, 1, 1]]])
def test_bad_pairs_are_refused(pairs):
    with pytest.raises(InputError, match="Pairs must"):
        scorer_of(TWO_IMAGES).score(pairs)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([*TWO_IMAGES, []], "Image 2 has no captions"),
        ([["a dog"], ["two kids"]], "list of tokens"),
        (TWO_IMAGES[:1], "two or more images"),
    ],
)
def test_bad_captions_are_refused(images, message):
    with pytest.raises(InputError, match=message):
        scorer_of(images)
