from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from data_tools.errors import InputError
from data_tools.text.word_vectors import read_word_vectors

VECTORS = Path(__file__).parents[1] / "inputs/vectors"
PIECES = [b"fox", b" ", b"\n", b"\t", b"1", b"-.5", b"e99", b"nan", b"\xc2\xa0", b"\xff", b"2 2\n"]


@pytest.mark.parametrize("name", ["glove-spaces.txt", "word2vec-header.vec"])
def test_both_formats_give_the_wanted_words(name):
    vectors = read_word_vectors(VECTORS / name, ["fox", "grass", "at", ".", "2", "absent"])
    assert list(vectors) == ["fox", "grass"]
    np.testing.assert_allclose(list(vectors.values()), [[0.1, 0.2], [-0.01, 0.8]])


def test_a_token_may_hold_spaces_or_be_a_number(tmp_path):
    (tmp_path / "vectors").write_text("7 0.5 1\nat home 2 3\n7 9 9\n")
    vectors = read_word_vectors(tmp_path / "vectors", ["7", "at home"])
    assert {word: list(vector) for word, vector in vectors.items()} == {
        "7": [0.5, 1],
        "at home": [2, 3],
    }


@pytest.mark.parametrize("blank", ["\xa0", "\x85", "\u3000"])
def test_a_token_that_is_a_blank_shifts_no_number(tmp_path, blank):
    (tmp_path / "vectors").write_bytes(f"\ufeff{blank} 1 2\r\n1\t3\t4 \r\n".encode())
    assert list(read_word_vectors(tmp_path / "vectors", ["1"])["1"]) == [3, 4]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a 1 2\nfox 1", "line 2: expected 2 finite numbers"),
        (b"a 1 2\nfox 1 nan", "line 2: expected 2 finite numbers"),
        (b"fox 0,1 0,2", "line 1: expected a word and its numbers"),
        (b"1 2\nfox \xcd\xcc\xcc=", "binary"),
    ],
)
def test_faults_are_named(tmp_path, content, message):
    (tmp_path / "vectors").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_word_vectors(tmp_path / "vectors", ["fox"])


@example(start=b"a 1 2\nfox ", rest=b"1 -.5")
@given(
    start=st.sampled_from([b"", b"a 1 2\nfox "]),
    rest=st.binary() | st.lists(st.sampled_from(PIECES)).map(b"".join),
)
def test_any_bytes_give_finite_vectors_or_our_error(tmp_path_factory, start, rest):
    path = tmp_path_factory.getbasetemp() / "any-vectors"
    path.write_bytes(start + rest)
    try:
        vectors = read_word_vectors(path, ["fox"])
    except InputError:
        vectors = {}
    assert all(np.isfinite(vector).all() for vector in vectors.values())
    if start and rest == b"1 -.5":
        assert vectors["fox"].tolist() == [1, -0.5]
