"""Each folder in tests/inputs/exports stands for what a tool or a public data set writes."""

import shlex
from pathlib import Path

import pytest

from data_tools.datasets import DataSource, load_dataset
from data_tools.errors import InputError
from data_tools.io.shards import open_file

INPUTS = Path(__file__).parents[2] / "inputs"
EXPORTS = INPUTS / "exports"
FOX = ("A fox jumps, then naps.", "A red fox on grass")
CAFE = ('A café with a "closed" sign', "The owner's cat sleeps")
KIDS = ("None", "Two kids play")
CLEAN = {"007": KIDS, "cafe": CAFE, "fox": FOX}
ONE_EACH = {"007": KIDS[1:], "cafe": CAFE[:1], "fox": FOX[:1]}

# The flags, the captions by the images' stems, and a part of the one warning.
CASES = {
    "language-column": ({"where": ("language=en",)}, CLEAN, None),
    "json-as-text": ({}, ONE_EACH, None),
    "a-column-for-each-split": ({"caption_column": "Paragraph"}, CLEAN, None),
    "url-names": ({}, {"007": KIDS, "fox": FOX, "my cafe": CAFE}, None),
    "urls-without-header": (
        {"image_column": "2", "caption_column": "1"},
        {"007": ("two kids play",), "cafe": ("a cat sleeps",), "fox": ("a red fox on grass",)},
        "seems to be a val split",
    ),
    "label-studio": ({"image_column": "captioning", "caption_column": "text"}, CLEAN, None),
    "language-objects": ({"image_column": "image/key", "caption_column": "en"}, CLEAN, None),
    "nested-regions": (
        {"image_column": "id", "caption_column": "phrase"},
        {"1": FOX, "2": CAFE, "2300001": KIDS},
        None,
    ),
    "tar-shards": ({}, {"000000000": FOX[:1], "000000001": CAFE[:1], "000000002": KIDS[1:]}, None),
    "text-only-records": ({}, CLEAN, "without an image are left out: item 7"),
    "takeout": ({}, ONE_EACH, None),
    "paragraph-sidecars": (
        {},
        {
            name: (f"Here is a description of the image: Subject: {subject} Background: {rest}",)
            for name, subject, rest in [
                ("007", "Two kids play with a ball.", "Houses"),
                ("cafe", "A café with a closed sign.", "A chair A sleeping cat"),
                ("fox", "A red fox lies on grass.", "Trees A fence"),
            ]
        },
        "one caption",
    ),
}


def test_every_sample_has_its_result():
    assert {path.name for path in EXPORTS.iterdir()} == {*CASES, "mixed-encodings"}


@pytest.mark.parametrize("name", CASES)
def test_an_export_gives_its_captions_and_pictures(name):
    flags, captions, warning = CASES[name]
    dataset = load_dataset(source := DataSource(EXPORTS / name, **flags))
    assert {Path(each.name).stem: each.captions for each in dataset.examples} == captions
    assert [warning in problem for problem in dataset.problems] == [True] * bool(warning)
    for example in dataset.examples:
        original = "fox" if "fox" in example.captions[0] else "cafe"
        original = "007" if "kids" in example.captions[-1] else original
        with open_file(example.path) as file:
            assert file.read() == (INPUTS / f"images/{original}.jpg").read_bytes()
    unread = load_dataset(source, need_images=False).examples
    assert [each.split for each in unread] == [each.split for each in dataset.examples]


def test_a_column_for_each_split():
    source = DataSource(EXPORTS / "a-column-for-each-split", caption_column="Paragraph")
    assert [each.split for each in load_dataset(source).examples] == ["val", "test", "train"]


@pytest.mark.parametrize(
    ("encoding", "message"),
    [("utf-8", r"not utf-8 text.*: 007\.txt$"), ("cp1252", r"UTF-8 text.*garble.*: cafe\.txt$")],
)
def test_files_that_disagree_on_the_encoding_are_named(encoding, message):
    with pytest.raises(InputError, match=message):
        load_dataset(DataSource(EXPORTS / "mixed-encodings", encoding=encoding))


def test_languages_are_mixed_only_on_request(simnet, refusal):
    command = "check", "--data", EXPORTS / "language-column", "--dump"
    assert refusal(*command).endswith("repeat the flag to mix them): de, en\n")
    assert "'language'" in refusal(*command)
    assert "language is en, de in" in refusal(*command, "--where", "language=fr")
    assert "image_url: 'fox.jpg'" in refusal(*command, "--where", "lang=en")
    assert "as in language=en" in refusal(*command, "--where", "en")
    assert simnet(*command, "--where", "Language=EN")[1].count("\n") == 6
    both = DataSource(command[2], where=("language=en", "language=de"))
    assert len(load_dataset(both).examples[0].captions) == 4


@pytest.mark.parametrize(
    ("name", "candidate"),
    [
        ("label-studio", "annotations.result.value.text: 'A fox jumps"),
        ("language-objects", "en.caption: 'A fox jumps"),
        ("nested-regions", "regions.phrase: 'A fox jumps"),
        ("a-column-for-each-split", "Paragraph: 'A fox jumps"),
    ],
)
def test_a_choice_is_asked_for_with_samples_and_a_command_that_works(
    simnet, refusal, name, candidate
):
    message = refusal("check", "--data", EXPORTS / name)
    assert candidate in message
    status, output, _ = simnet(*shlex.split(message.partition("For example: simnet")[2]), "--dump")
    assert (status, output.count("\n")) == (0, 6)
