"""The comparison of recipes, on made-up runs whose true difference is known."""

import math

import numpy as np
import pytest

from data_tools.metrics import score
from data_tools.metrics.across_seeds import Runs, gap

GROUPS = 20


def made_up(generator, mean, difficulty, by_seed, by_image, seeds=3):
    """The deviations are of a run's whole score. Each recipe has images that suit it."""
    noise = generator.normal(0, GROUPS**0.5, (1 + seeds, GROUPS))
    table = mean + difficulty + by_image * noise[0] + 0.7 * noise[1:]
    table += generator.normal(0, by_seed, (seeds, 1))
    return Runs(table.mean(axis=1), table)


def gaps(planted, by_seed, by_image, trials=1500):
    generator = np.random.default_rng(0)
    for _ in range(trials):
        shared = generator.normal(0, 8, GROUPS), by_seed, by_image
        yield gap([made_up(generator, 50 + planted, *shared)], [made_up(generator, 50, *shared)])


@pytest.mark.parametrize(("by_seed", "by_image"), [(1, 0.5), (1, 0), (0, 1), (3, 0.2), (0, 0)])
def test_about_one_alarm_in_twenty_is_false(by_seed, by_image):
    alarms = np.mean([each.verdict != "can't tell apart" for each in gaps(0, by_seed, by_image)])
    assert 0.02 < alarms < 0.075


def test_a_planted_difference_is_found_and_covered():
    found = list(gaps(6, 1, 0.5, trials=400))
    assert np.mean([each.verdict == "better" for each in found]) > 0.9
    assert 0.92 < np.mean([each.low < 6 < each.high for each in found]) < 0.98


def test_with_seeds_alone_it_is_welchs_interval():
    from scipy.stats import ttest_ind

    first, second = np.array([50.0, 52, 53.5]), np.array([47.0, 47.5, 49, 48])
    found = gap(*([Runs(each, np.tile(each[:, None], GROUPS))] for each in (first, second)))
    expected = ttest_ind(first, second, equal_var=False).confidence_interval()
    assert (found.low, found.high) == pytest.approx(tuple(expected))


def test_one_seed_gives_no_interval():
    one = Runs(np.ones(1), np.arange(GROUPS)[None] * 1.0)
    assert math.isnan(gap([one], [one]).low)
    assert gap([one], [one]).verdict == "too few runs to tell"


def test_a_groups_value_of_a_mean_score_is_that_groups_mean():
    words = ["a", "dog", "cat", "runs", "sits", "fast"]
    generator = np.random.default_rng(0)
    texts = [" ".join(generator.choice(words, 5)) for _ in range(12)]
    scores = score(
        dict(enumerate(texts[:6])), {n: [texts[6 + n]] for n in range(6)}, metrics=["CIDEr"]
    )
    each = np.array([row["CIDEr"] for row in scores.per_image().values()])
    assert scores.by_group(3)["CIDEr"] == pytest.approx(each.reshape(2, 3).mean(axis=0))


def test_a_recipe_beside_itself_gets_an_interval_no_wider_than_its_seeds_give():
    from scipy.stats import t

    generator = np.random.default_rng(0)
    for _ in range(200):
        runs = made_up(generator, 50, 0, by_seed=0.3, by_image=1)
        widest = t.ppf(0.975, 2) * runs.scores.std(ddof=1) * math.sqrt(2 / 3)
        found = gap([runs], [runs])
        assert -widest <= found.low <= 0 <= found.high <= widest
