import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_tools.datasets import Example
from data_tools.datasets.results import match_results, read_results, write_results
from data_tools.errors import InputError

SAMPLE = b'[{"image_id": 42, "caption": "a dog"}, {"image_id": "b.jpg", "caption": "caf\xc3\xa9"}]'
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters(exclude_categories=()))
)
JSON_VALUES = st.recursive(
    SCALARS,
    lambda values: (
        st.lists(values, max_size=3)
        | st.fixed_dictionaries({}, optional={"image_id": values, "caption": values})
    ),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("results") / "results.json"


def example(name, image_id):
    return Example(name, image_id, None, "test", ("a dog",))


@given(st.dictionaries(st.integers() | st.text(), st.text(), min_size=1))
def test_what_is_written_is_read_back_in_order(path, captions):
    write_results(path, captions)
    assert list(read_results(path).items()) == list(captions.items())


@given(
    st.binary()
    | JSON_VALUES.map(lambda value: json.dumps(value).encode())
    | st.builds(
        lambda start, cut, patch: SAMPLE[:start] + patch + SAMPLE[start + cut :],
        st.integers(0, len(SAMPLE)),
        st.integers(0, 8),
        st.binary(max_size=3),
    )
)
def test_any_bytes_give_captions_or_an_input_error(path, content):
    path.write_bytes(content)
    with suppress(InputError):
        captions = read_results(path)
        assert captions
        assert all(type(image) in (int, str) for image in captions)
        assert all(text == text.encode().decode() for text in captions.values())


def test_marks_float_ids_and_other_keys_are_accepted(path):
    path.write_bytes(b'\xef\xbb\xbf[\r\n{"caption": "a dog", "score": -1.5, "image_id": 42.0}]')
    assert read_results(path) == {42: "a dog"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[]", "holds no list of results"),
        (b'{"42": "a dog"}', "holds no list of results"),
        (SAMPLE[:30], "line 1, column 30: not valid JSON"),
        (SAMPLE.replace(b"\xc3\xa9", b"\xe9"), r"not utf-8 text\. Save it as UTF-8\.$"),
        (b'[{"id": 1, "caption": "a"}]', 'entry 1: it needs "image_id" and "caption"'),
        (b'[{"image_id": true, "caption": "a"}]', "an integer or a file name, not true"),
        (b'[{"image_id": 1, "caption": ["a"]}]', "one string, not a list"),
        (b'[{"image_id": 1, "caption": null}]', "one string, not null"),
        (SAMPLE.replace(b'"b.jpg"', b"42"), "entry 2: image 42 is repeated from entry 1"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_fault_is_named_with_its_file_and_place(path, content, message):
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"results.json.*{message}"):
        read_results(path)


@pytest.mark.parametrize("written", [42, "42", "0042.jpg", "0042", "val/0042.jpg", r"a\0042.jpg"])
def test_an_image_may_be_named_by_id_file_or_path(written):
    examples = [example("0007.jpg", 7), example("0042.jpg", 42)]
    assert match_results(Path("results.json"), {written: "a cat"}, examples) == {42: "a cat"}


def test_an_id_wins_over_another_images_stem():
    examples = [example("2.jpg", 1), example("1.jpg", 2)]
    assert match_results(Path("results.json"), {1: "a cat"}, examples) == {1: "a cat"}


def test_a_stem_that_two_images_share_names_neither():
    examples = [example("a.jpg", "a.jpg"), example("a.png", "a.png")]
    with pytest.raises(InputError, match='image "a" is not among the references'):
        match_results(Path("results.json"), {"a": "a cat"}, examples)
