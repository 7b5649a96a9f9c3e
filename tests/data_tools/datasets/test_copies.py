"""Copies of one photograph land in one split wherever splits are drawn."""

import json
import random
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_tools.datasets import DataSource, load_dataset
from data_tools.datasets.splits import seeded_splits
from data_tools.questions import QuestionSource, load_questions

NAMES = [f"{copy}{number}.jpg" for copy in "ab" for number in range(60)]
PHOTOS = {name: f"photograph {name[1:]}" for name in NAMES}


def splits(path, need_images=False):
    examples = load_dataset(DataSource(path), need_images=need_images).examples
    return {example.name: example.split for example in examples}


def assert_copies_are_together(found):
    assert all(found[name] == found[f"a{name[1:]}"] for name in NAMES)
    assert {"train", "val"} <= {found[name] for name in NAMES}


def sentences(subject):
    return [f"A {subject} lies on the {place} today" for place in ["grass", "sand", "road"]]


@pytest.mark.parametrize("stated", [{}, {"split": "train"}])
@pytest.mark.parametrize("data", ["", "c.json"])
def test_files_with_the_same_bytes_share_a_split_for_every_command(write, stated, data):
    records = [{"image": name, "caption": name[:-4]} | stated for name in NAMES]
    folder = write({"c.json": records} | {f"photos/{n}": text for n, text in PHOTOS.items()})
    assert_copies_are_together(found := splits(folder / data))
    write({"c.json": random.Random(0).sample(records, len(records))})
    assert splits(folder / data, need_images=True) == found


def test_images_inside_parquet_share_a_split(tmp_path):
    images = [{"bytes": text.encode(), "path": name} for name, text in PHOTOS.items()]
    pq.write_table(pa.table({"image": images, "text": NAMES}), tmp_path / "c.parquet")
    assert_copies_are_together(found := splits(tmp_path))
    assert splits(tmp_path, need_images=True) == found


def test_without_files_the_same_captions_show_a_copy(write):
    folder = write({"c.json": {name: sentences(name[1:-4]) for name in NAMES}})
    assert_copies_are_together(splits(folder))


@pytest.mark.parametrize(
    "captions_of",
    [
        lambda number: sentences(number % 10),
        lambda number: [*sentences(number), "It is a piece of farmland"],
        lambda number: [f"Dog {number}", f"Pet {number}", f"Pup {number}"],
        lambda number: [f"{text} and sleeps" for text in sentences(number)[:2]],
    ],
    ids=["classes", "templates", "short", "a pair"],
)
def test_different_images_may_share_captions(write, captions_of):
    files = {name: f"{'x' * 9000}{name:9}" for name in NAMES}  # of one size, and alike at first
    folder = write(files | {"c.json": {name: captions_of(int(name[1:-4])) for name in NAMES}})
    assert splits(folder) == seeded_splits(NAMES, 0)


def test_ucm_has_no_copies_by_its_captions(shared, write):
    images = json.loads((shared / "data/ucm/dataset_ucm.json").read_text())["images"]
    captions = {each["filename"]: [s["raw"] for s in each["sentences"]] for each in images}
    assert splits(write({"c.json": captions})) == seeded_splits(captions, 0)


def test_older_runs_keep_their_splits(write):
    source = DataSource(write(PHOTOS | {"c.json": dict.fromkeys(NAMES, "A fox")}))
    examples = load_dataset(replace(source, keep_copies=True)).examples
    assert {each.name: each.split for each in examples} == seeded_splits(NAMES, 0)


@pytest.mark.parametrize("name", ["all_qa_pairs.txt", "qa.894.raw.train.txt"])
def test_copies_that_questions_ask_about_share_a_split(write, name):
    pairs = "".join(f"what is in the image{number} ?\nfox\n" for number in range(120))
    folder = write({name: pairs} | {f"image{n}.png": f"photo {n % 60}" for n in range(120)})
    found = [question.split for question in load_questions(QuestionSource(folder)).questions]
    assert found[:60] == found[60:]
    assert "val" in found
