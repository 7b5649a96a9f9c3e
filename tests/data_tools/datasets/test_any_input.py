"""Whatever a file holds, reading it gives records or our own error."""

import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_tools.datasets import SPLITS, DataSource, load_dataset
from data_tools.errors import InputError

INPUTS = Path(__file__).parents[2] / "inputs"
SAMPLES = sorted((INPUTS / "annotations").iterdir())
PIECES = [*(bytes([byte]) for byte in b"\",;|\t\n\r#[]{}:/\\ 0'\0\xff"), b"fox.jpg", b"split", b""]

values = st.recursive(
    st.sampled_from(["fox.jpg", "A fox", "val", "", "/", "\ud800", "x" * 300, 9, 9.5, None, True]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("raw"), inner),
    max_leaves=3,
)


def objects(**likely):
    """Lists of JSON objects that are mostly right, since wholly wrong ones are refused early."""
    fields = {
        key: st.booleans().flatmap(lambda ok, v=v: st.just(v) if ok else values)
        for key, v in likely.items()
    }
    return st.lists(st.fixed_dictionaries(fields) | values, max_size=3)


KEYS = ["image", "images", "caption", "annotations", "data", "columns", "train", "test", "fox.jpg"]
KEYS += ["id", "image_id", "split", "role", "content", "sentences", "filename", "rejected"]

documents = st.one_of(
    st.recursive(
        values,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
        max_leaves=12,
    ),
    st.fixed_dictionaries(
        {
            "images": objects(id=9, file_name="fox.jpg"),
            "annotations": objects(image_id=9, caption="A fox"),
        }
    ),
    st.fixed_dictionaries(
        {"images": objects(filename="fox.jpg", filepath="", cocoid=9, split="val", sentences=["A"])}
    ),
    objects(image="fox.jpg", caption="A fox", split="val"),
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("any")


def gives_records_or_our_error(path, content):
    """Returns the captions, or None if the file was refused."""
    path.write_bytes(content)
    found = None
    for need_images in [True, False]:
        try:
            dataset = load_dataset(DataSource(path, INPUTS / "images"), need_images=need_images)
        except InputError:
            continue
        found = {example.name: example.captions for example in dataset.examples}
        assert found
        assert [example.name for example in dataset.examples] == sorted(found)
        for example in dataset.examples:
            assert example.split in SPLITS
            assert example.captions
            assert b"\n" not in "".join([example.name, *example.captions]).encode()
    return found


@pytest.mark.parametrize("suffix", [".csv", ".json", ".jsonl", ".token"])
@given(content=st.binary() | st.lists(st.sampled_from(PIECES)).map(b"".join))
def test_any_bytes(folder, suffix, content):
    gives_records_or_our_error(folder / f"captions{suffix}", content)


@settings(max_examples=500)
@given(
    sample=st.sampled_from(SAMPLES),
    edits=st.lists(st.tuples(st.integers(0, 650), st.integers(0, 9), st.sampled_from(PIECES))),
)
def test_any_damage_to_a_good_file(folder, sample, edits):
    content = bytearray(sample.read_bytes())
    if not edits and sample.name not in ("cut-short.json", "windows-1252.csv"):
        found = gives_records_or_our_error(folder / sample.name, bytes(content))
        assert found["fox.jpg"] == ("A fox jumps, then naps.", "A red fox on grass")
    for position, length, piece in edits:
        start = position % (len(content) + 1)
        content[start : start + length] = piece
    gives_records_or_our_error(folder / sample.name, bytes(content))


@settings(max_examples=300)
@given(document=documents)
def test_any_values_in_json(folder, document):
    gives_records_or_our_error(folder / "captions.json", json.dumps(document).encode())


@given(
    keys=st.lists(st.sampled_from(["data", "result", "a/b", "x y", "é"]), max_size=4),
    wraps=st.lists(st.sampled_from([lambda v: v, lambda v: [v], json.dumps]), min_size=4),
)
def test_a_caption_is_reached_at_any_depth(folder, keys, wraps):
    value = {"words": "A fox", "by": "Ann Lee"}
    for key, wrap in zip(keys, wraps, strict=False):
        value = {key: wrap(value)}
    (folder / "deep.json").write_text(json.dumps([{"image": "fox.jpg"} | value]))
    for name in ["words", ".".join([*reversed(keys), "words"])]:
        source = DataSource(folder / "deep.json", caption_column=name)
        assert load_dataset(source, need_images=False).examples[0].captions == ("A fox",)


@given(
    captions=st.lists(st.text("ab é\"',;|\t\n#", max_size=12).map("A{}".format), min_size=1),
    separator=st.sampled_from(",;|\t"),
    step=st.sampled_from([1, -1]),
)
def test_a_written_table_is_read_back(folder, captions, separator, step):
    rows = [["image", "caption"], *(["fox.jpg", caption] for caption in captions)]
    table = io.StringIO()
    csv.writer(table, delimiter=separator).writerows(row[::step] for row in rows)
    (folder / "table.csv").write_bytes(table.getvalue().encode())
    [example] = load_dataset(DataSource(folder / "table.csv"), need_images=False).examples
    assert list(example.captions) == sorted(" ".join(caption.split()) for caption in captions)
