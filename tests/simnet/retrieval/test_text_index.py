"""The index that keeps small groups of text."""

import numpy as np
import pytest

from data_tools.quadruples.clustering import unit_length
from simnet.parts.prototypes import tight_groups
from simnet.retrieval.distilled import DistilledIndex
from simnet.retrieval.text_index import TextIndex
from tests.simnet.retrieval.rooms import rooms, seen, training_set


def expected_of(index, features, phrase):
    column = index.phrases.of_captions(
        np.array([[index.vocabulary.numbers[w] for w in phrase.split()]])
    )[0].max()
    return index.predict_phrases(features, 0)[:, column]


@pytest.mark.parametrize("count", [5, 9, 203])
def test_every_row_gets_a_group_of_five_or_more(count):
    rows = unit_length(np.random.default_rng(count).normal(size=(count, 6)))
    sizes = np.bincount(tight_groups(rows))
    assert (sizes.sum(), sizes.min() >= 5, len(sizes) >= count // 6) == (count, True, True)


def test_groups_are_of_rows_that_lie_together():
    rows = np.eye(8).repeat(5, axis=0) + 0.05 * np.random.default_rng(0).normal(size=(40, 8))
    groups = tight_groups(unit_length(rows)).reshape(8, 5)
    assert (groups == groups[:, :1]).all()


def test_it_learns_what_no_linear_map_can():
    """A word for opposite corners."""
    corners = np.random.default_rng(0).choice([-1, 1], (1200, 2))
    features = np.hstack([corners, np.random.default_rng(1).normal(0, 0.2, (1200, 6))]).astype("f4")
    training = training_set(features, [["even" if x == y else "odd"] for x, y in corners], 1200)
    is_even = corners[:200, 0] == corners[:200, 1]
    linear, grouped = (
        np.mean((expected_of(kind.fit(training), features[:200], "even") > 0.5) == is_even)
        for kind in (DistilledIndex, TextIndex)
    )
    assert (linear < 0.8, grouped) == (True, 1)


def test_photographs_speak_for_images_that_are_like_them():
    features, texts = rooms(1200)
    photographs = seen(*["toilet dog"] * 50).features + rooms(50)[0] / 10
    texts = [["a snapshot"]] * 50 + texts
    index = TextIndex.fit(training_set(np.vstack([photographs, features]), texts, 1200))
    like, unlike = expected_of(index, seen("toilet dog", "toilet sink").features, "snapshot")
    assert like > 0.5 > 0.1 > unlike


def test_it_holds_no_lines_own_vector_and_no_phrase_of_one_line():
    features = np.random.default_rng(0).normal(size=(1000, 200)).astype("f4")
    texts = [[f"word{n % 200}", *["secret"] * (n < 4)] for n in range(1000)]
    features, texts = np.vstack([features, features[[7] * 9]]), texts + [texts[7]] * 9
    index = TextIndex.fit(training_set(features, texts, len(texts)))
    keys = unit_length(index.look(features) @ index.arrays["groups.axes"])
    assert (unit_length(index.arrays["groups.keys"]) @ keys.T).max() < 0.8
    assert "secret" not in index.config["vocabulary"]
    # One line of five would give a word 0.2, and five lines share one word only by chance.
    assert index.arrays["groups.weights"].size < 50
