from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_tools.errors import InputError
from data_tools.metrics import METRICS, Frequencies, PairScorer
from data_tools.quadruples import building as quadruples
from data_tools.quadruples.building import QuadrupleConfig, cluster_images, load_quadruples
from data_tools.quadruples.clustering import cosines, count_pairs, draw_pairs
from data_tools.quadruples.files import PSI_METRICS

NAMES = [f"{number}.jpg" for number in range(80)]
GROUPS = np.arange(80) % 4
_random = np.random.default_rng(0)
FEATURES = (np.eye(4)[GROUPS] + _random.normal(0, 0.05, (80, 4))) * _random.uniform(1, 50, (80, 1))
CAPTIONS = [
    [["a", f"g{group}", *_random.choice(list("bcdef"), 3)] for _ in "12"] for group in GROUPS
]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMNET_CACHE", str(tmp_path))
    return tmp_path / "quadruples"


def build(features=FEATURES, captions=CAPTIONS, training=60, **settings):
    count = len(features)
    clusters = cluster_images(features, training, config := QuadrupleConfig(**settings))
    return load_quadruples(NAMES[:count], features, captions[:count], training, clusters, config)


@given(st.lists(st.integers(0, 5), max_size=14))
def test_drawing_every_pair_gives_each_once(labels):
    labels = np.array(labels, int)
    for inside, count in zip((True, False), count_pairs(labels), strict=True):
        drawn = draw_pairs(labels, count, np.random.default_rng(0), inside=inside)
        every = combinations(range(len(labels)), 2)
        wanted = [[i, j] for i, j in every if (labels[i] == labels[j]) == inside]
        assert sorted(np.sort(drawn).tolist()) == wanted


def test_quadruples_follow_the_method():
    built = build(clusters=4, pairs=200)
    assert len(set(zip(built.clusters, GROUPS, strict=True))) == 4  # by angle, not by length
    inside = np.equal(*built.clusters[built.pairs].T)
    assert (~built.is_validation).sum() == 200
    assert inside[built.is_validation].mean() == inside[~built.is_validation].mean() == 0.5
    assert ((built.pairs >= 60) == built.is_validation[:, None]).all()
    assert len({frozenset(pair) for pair in built.pairs.tolist() if pair[0] != pair[1]}) == len(
        inside
    )
    first, second = (FEATURES / np.linalg.norm(FEATURES, axis=1, keepdims=True))[built.pairs.T]
    np.testing.assert_allclose(built.cos, (first * second).sum(axis=1), atol=1e-6)
    scorer = PairScorer(CAPTIONS, Frequencies.count(CAPTIONS[:60]))
    np.testing.assert_array_equal(built.psi, scorer.score(built.pairs))
    assert tuple(built.metrics) == METRICS == PSI_METRICS


def test_validation_images_change_no_training_quadruple():
    features = np.vstack([FEATURES[:60], -FEATURES[60:]])
    before, after = build(), build(features, CAPTIONS[:60] + [[["a", "g1"]]] * 20)
    for name in ("pairs", "cos", "psi"):
        parts = (getattr(each, name)[~each.is_validation] for each in (before, after))
        np.testing.assert_array_equal(*parts)


def test_a_row_of_zeros_has_a_cosine_of_zero():
    assert cosines(np.array([[0.0, 0], [3, 4]]), np.array([[0, 1], [1, 1]])) == pytest.approx(
        [0, 1]
    )


@pytest.mark.parametrize(("images", "training"), [(4, 3), (8, 6), (80, 78)])
def test_default_counts_fit_small_data(images, training):
    built = build(FEATURES[:images], training=training)
    assert 2 <= (~built.is_validation).sum() <= 5 * training


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pairs": 5000}, "Lower --pairs"),
        ({"clusters": 60}, "Lower --clusters"),
        ({"clusters": 1}, "--clusters must be"),
        ({"features": np.ones((80, 4))}, "same features"),
    ],
)
def test_impossible_counts_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        build(**settings)


def test_the_cache_is_reused_until_an_input_changes(cache, capsys):
    def was_built(**changes):
        build(**changes)
        return "Building" in capsys.readouterr().err

    assert [was_built(), was_built()] == [True, False]
    (file,) = cache.iterdir()
    file.write_bytes(file.read_bytes()[:500])
    assert [was_built(), was_built()] == [True, False]
    assert was_built(captions=[[["new"]], *CAPTIONS[1:]])
    assert was_built(features=FEATURES + np.eye(80, 4))
    assert was_built(pair_seed=1)
    assert was_built(training=59)
    assert not was_built()


def test_an_interrupted_build_keeps_its_finished_parts(monkeypatch, tmp_path):
    whole = build()
    monkeypatch.setenv("SIMNET_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(quadruples, "_PAIRS_PER_SAVE", 100)
    score, scored = PairScorer.score, []

    def counted(scorer, pairs):
        scored.append(len(pairs))
        if len(scored) == 3:
            raise KeyboardInterrupt
        return score(scorer, pairs)

    monkeypatch.setattr(PairScorer, "score", counted)
    with pytest.raises(KeyboardInterrupt):
        build()
    np.testing.assert_array_equal(build().psi, whole.psi)
    assert sum(scored[3:]) == len(whole.psi) - 200
