"""Each folder in tests/inputs/layouts stands for a way in which people keep a data set."""

import json
from pathlib import Path

import pytest

from data_tools.datasets import DataSource, load_dataset
from data_tools.datasets.splits import seeded_splits

INPUTS = Path(__file__).parents[2] / "inputs"
TOKENS = {
    "007": ["none", "two kids play"],
    "cafe": ["a café with a closed sign", "the owner 's cat sleeps"],
    "fox": ["a fox jumps then naps", "a red fox on grass"],
}
SEEDED = {"007": "test", "cafe": "train", "fox": "val"}  # as for clean.csv
STATED = {"007": "val", "cafe": "test", "fox": "train"}
SEEDED_WITHOUT_SUFFIXES = dict(sorted(seeded_splits(TOKENS, seed=0).items()))

LAYOUTS = {
    "start-end-marks": ("", SEEDED, "marks around the captions are dropped: <start> <end>"),
    "numpy-list-cell": ("", SEEDED, None),
    "dropped-captions": ("", SEEDED, "flagged as rejected or precanned are left out"),
    "joined-list-names": ("", STATED, None),
    "splits-in-paths": ("", STATED, None),
    "folder-per-split": ("", {"007": "train", "cafe": "train", "fox": "val"}, None),
    "test-without-captions": ("", {"cafe": "train", "fox": "val"}, "test.json"),
    "two-languages": ("", SEEDED, "Flickr8k.arabic.txt"),
    "no-header": ("", SEEDED_WITHOUT_SUFFIXES, None),
    "numbered-image-cells": (
        "--image-column caption_id --caption-column english_caption",
        SEEDED,
        None,
    ),
    "sidecars": ("", SEEDED, None),
    "records-under-data": ("--image-column image_path --caption-column caption_str", SEEDED, None),
    "records-under-splits": ("--caption-column report", SEEDED, None),
    "conversations": ("", SEEDED, None),
    "workbook": ("", SEEDED, None),
    "parquet": ("", SEEDED, None),
}


def rows(dump):
    cells = (line.split("\t") for line in dump.splitlines())
    return [(name.removesuffix(".jpg"), split, tokens) for name, split, tokens in cells]


def test_every_sample_has_its_result():
    assert {path.name for path in (INPUTS / "layouts").iterdir()} == {*LAYOUTS, "name-to-object"}


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("images", [[], ["--captions-only"]], ids=["images", "captions only"])
def test_a_layout_gives_the_clean_captions(simnet, name, images):
    flags, splits, warning = LAYOUTS[name]
    folder = INPUTS / "layouts" / name
    status, output, messages = simnet("check", "--data", folder, "--dump", *flags.split(), *images)
    assert status == 0, messages
    assert rows(output) == [(n, split, text) for n, split in splits.items() for text in TOKENS[n]]
    warnings = [line for line in messages.splitlines() if line.startswith("warning: ")]
    assert [warning in line for line in warnings] == [True] * bool(warning)
    assert messages.startswith("Read ")


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_leads_to_the_right_pictures(name):
    flags = LAYOUTS[name][0].split()
    columns = {
        flag[2:].replace("-", "_"): value
        for flag, value in zip(flags[::2], flags[1::2], strict=True)
    }
    for example in load_dataset(DataSource(INPUTS / "layouts" / name, **columns)).examples:
        original = INPUTS / "images" / f"{example.name.removesuffix('.jpg')}.jpg"
        assert example.path.read_bytes() == original.read_bytes()


def test_a_name_mapped_to_an_object(simnet):
    status, output, _ = simnet("check", "--data", INPUTS / "layouts/name-to-object", "--dump")
    assert (status, [(name, tokens) for name, _, tokens in rows(output)]) == (
        0,
        [("007", "two kids play"), ("cafe", TOKENS["cafe"][0]), ("fox", TOKENS["fox"][0])],
    )


def test_check_says_which_files_it_read_and_which_it_passed_over(simnet):
    folder = INPUTS / "layouts/two-languages"
    token_file, other = str(folder / "Flickr8k.token.txt"), str(folder / "Flickr8k.arabic.txt")
    lines = [f"Read        {token_file}", f"Passed over {other}"]
    assert simnet("check", "--data", folder)[1].splitlines()[:2] == lines
    assert simnet("check", "--data", folder, "--dump")[2].splitlines()[:2] == lines
    summary = json.loads(simnet("check", "--data", folder, "--json")[1])
    assert (summary["files_read"], summary["files_passed_over"]) == ([token_file], [other])


def test_check_names_the_lists_that_it_read(simnet_json):
    files = simnet_json("check", "--data", INPUTS / "layouts/joined-list-names")["files_read"]
    ends = [Path(file).name.removeprefix("flickr8k") for file in files]
    assert ends == ["zhc.caption.txt", "test.txt", "train.txt", "val.txt"]


def test_the_dump_of_other_scripts_has_the_tokens_of_its_third_column(simnet):
    path = INPUTS / "other-scripts.csv"
    expected = (line.split(",") for line in path.read_text(encoding="utf-8").splitlines()[1:])
    _, output, _ = simnet("check", "--data", path, "--captions-only", "--dump")
    assert {name: tokens for name, _, tokens in rows(output)} == {
        name.removesuffix(".jpg"): tokens for name, _, tokens in expected
    }
